// A click on a heading sorts its table, and another turns the order. Empty cells stay last.
const words = new Intl.Collator("en", { numeric: true });
for (const heading of document.querySelectorAll("thead th")) {
  heading.querySelector("button").addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const way = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = way > 0 ? "ascending" : "descending";
    const order = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      return way * (a.dataset.number ? a.dataset.number - b.dataset.number : words.compare(a.textContent, b.textContent));
    };
    body.append(...[...body.rows].sort(order));
  });
}
