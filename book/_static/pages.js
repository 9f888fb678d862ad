// A table that is too wide for the screen becomes a list of cards, in which each value has its column's heading.
function fitTables() {
  for (const table of document.querySelectorAll(".bd-article table")) {
    const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
    for (const row of table.tBodies[0]?.rows ?? []) {
      [...row.cells].forEach((cell, place) => {
        cell.dataset.heading = headings[place] ?? "";
        cell.classList.toggle("jf-prose", cell.textContent.length > 40);
      });
    }
    table.classList.remove("jf-cards");
    table.classList.toggle("jf-cards", table.scrollWidth > table.parentElement.clientWidth + 1);
  }
}
fitTables();
for (const event of ["load", "resize"]) addEventListener(event, fitTables);
addEventListener("toggle", fitTables, true);

// Sphinx cuts a search result's snippet from all of a page's text, code and table cells included. Give it the prose.
if (typeof Search !== "undefined") {
  Search.htmlToText = (source, anchor) => {
    const page = new DOMParser().parseFromString(source, "text/html");
    page.querySelectorAll("table, pre, details, .jf-formula, .jf-source, .toctree-wrapper").forEach((part) => part.remove());
    const part = (anchor && page.getElementById(anchor.slice(1))) || page.querySelector(".bd-article");
    const sentences = [...(part?.querySelectorAll("p") ?? [])].map((each) => each.textContent.trim());
    return sentences.filter((each) => /\w/.test(each)).map((each) => each.replace(/[\w%)]$/, "$&.")).join(" ");
  };
}
