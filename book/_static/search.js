// Sphinx's search finds pages that hold every word, and must fetch each one to quote it.
// This finds the paragraphs that hold the most telling of the words, so that a question can be
// typed whole. It works in a folder as well as on a server.

// Readers may come with the words that the result files use.
const OTHER_WORDS = { vulnerable: "blind spot", inconclusive: "undecided" };

function searchProse(query) {
  const stemmer = new Stemmer();
  const ignored = new Set([
    ...stopwords,
    "whether",
    "what",
    "which",
    "how",
    "why",
    "do",
    "does",
    "i",
    "my",
    "has",
    "have",
  ]);
  const stems = (text) => {
    const words = text.toLowerCase().match(/[\p{L}\p{N}_]+/gu) ?? [];
    return new Set(
      words.filter((word) => !ignored.has(word)).map((word) => stemmer.stemWord(word)),
    );
  };
  const inBookWords = (word) => (Object.hasOwn(OTHER_WORDS, word) ? OTHER_WORDS[word] : word);
  const wanted = stems(query.toLowerCase().replace(/\w+/g, inBookWords));
  const paragraphs = PROSE.map((paragraph) => ({
    ...paragraph,
    inText: stems(paragraph.text),
    inHeading: stems(paragraph.heading),
    score: 0,
  }));
  for (const word of wanted) {
    const holding = paragraphs.filter(
      ({ inText, inHeading }) => inText.has(word) || inHeading.has(word),
    );
    const rarity = Math.log(paragraphs.length / holding.length);
    for (const paragraph of holding) {
      const inBoth = paragraph.inText.has(word) && paragraph.inHeading.has(word);
      paragraph.score += inBoth ? 1.3 * rarity : rarity;
    }
  }
  // Of two paragraphs with the same words, the shorter is more about them.
  const weight = ({ score, inText }) => score / (1 + inText.size / 200);
  const ranked = paragraphs
    .filter(({ score }) => score)
    .sort((one, other) => weight(other) - weight(one));
  const sections = [...Map.groupBy(ranked, ({ link }) => link).values()];
  return sections.map(([best]) => best).slice(0, 15);
}

if (typeof Search !== "undefined") {
  Search.query = (query) => {
    const passages = searchProse(query);
    for (const { link, page, heading, text } of passages) {
      const title = Object.assign(document.createElement("a"), {
        href: link,
        textContent: page === heading ? page : `${page} › ${heading}`,
      });
      const snippet = Object.assign(document.createElement("p"), {
        className: "context",
        textContent: text,
      });
      Search.output.appendChild(document.createElement("li")).append(title, snippet);
    }
    Search.stopPulse();
    Search.title.textContent = passages.length
      ? "The closest passages"
      : "Nothing in the book holds those words";
  };
}
