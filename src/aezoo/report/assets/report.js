for (const heading of document.querySelectorAll("thead th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      const [lacksA, lacksB] = [a, b].map((cell) => "missing" in cell.dataset);
      if (lacksA || lacksB) return lacksA - lacksB;
      if ("number" in a.dataset) return sign * (a.dataset.number - b.dataset.number);
      return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    });
    table.tBodies[0].append(...rows);
  });
}
