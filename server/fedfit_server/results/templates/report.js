for (const element of document.querySelectorAll(".plot")) {
  const { data, layout } = JSON.parse(element.dataset.figure);
  layout.font.color = getComputedStyle(element).color;
  Plotly.newPlot(element, data, layout, JSON.parse(document.body.dataset.config));
}
