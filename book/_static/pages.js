// A table that is too wide for the screen becomes a list of cards,
// in which each value has its column's heading.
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

// In a book that is opened from a folder, a plain link would show the notebook and not save it.
function saveSource(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text]));
  link.download = name;
  link.click();
}
document.querySelector(".btn-download-source-button")?.addEventListener("click", (event) => {
  event.preventDefault();
  const script = document.createElement("script");
  script.src = `${event.currentTarget.href}.js`;
  document.head.append(script);
});

// Paper is white, and the dark theme's pale text would be lost on it.
let screenTheme;
addEventListener("beforeprint", () => {
  screenTheme = document.documentElement.dataset.theme;
  document.documentElement.dataset.theme = "light";
});
addEventListener("afterprint", () => (document.documentElement.dataset.theme = screenTheme));
