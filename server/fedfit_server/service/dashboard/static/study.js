// The form for a new study.

const study = document.querySelector("#study");

// A part marked data-when="loss=quantile" shows, and is sent, only with that choice.
function showWhatApplies() {
  for (const part of study.querySelectorAll("[data-when]")) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = part.disabled = study.elements[name].value !== value;
  }
}

// The first column picked is the response, and each later one a term.
function addToFormula(column) {
  const formula = study.elements.formula;
  const text = formula.value.trim();
  if (!text) formula.value = `${column} ~ `;
  else formula.value = /[~+*:(-]$/.test(text) ? `${text} ${column}` : `${text} + ${column}`;
}

if (study) {
  showWhatApplies();
  study.addEventListener("change", ({ target }) => {
    showWhatApplies();
    if (target.name === "dataset") location.search = new URLSearchParams({ dataset: target.value });
  });
  study.addEventListener("click", ({ target }) => {
    const column = target.closest("[data-column]")?.dataset.column;
    if (column) addToFormula(column);
  });
}
