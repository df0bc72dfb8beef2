const [text, failures, shown] = ["filter", "failures", "shown"].map((id) => document.getElementById(id));
const rows = [...document.querySelectorAll("#findings tbody tr")];
const sections = [...document.querySelectorAll("section")];

function filter() {
  const words = text.value.toLowerCase().split(/\s+/);
  for (const [i, row] of rows.entries()) {
    const matches = words.every((word) => row.textContent.toLowerCase().includes(word));
    row.hidden = sections[i].hidden = !matches || (failures.checked && !("failed" in row.dataset));
  }
  shown.textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}
text.oninput = failures.onchange = filter;
// On Back, the browser restores the controls after the page has loaded, and may send no event for that.
addEventListener("pageshow", () => setTimeout(filter));

// A link always reaches its target, even one that the filter hides.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.hidden) {
    target.hidden = false;
    target.scrollIntoView();
  }
}
addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));

// For browsers whose style sheets cannot unfold a block.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const block of folded) block.open = true;
});
addEventListener("afterprint", () => folded.forEach((block) => (block.open = false)));
