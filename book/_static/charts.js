// Each chart is already on the page as a picture. This swaps in the live one, laid out for the room that it has.
const NARROW_CHART = 480;

// Beside a phone's plot there is no room for the rows' labels, so each goes above its row.
function putLabelsAbove(spec, plot) {
  const [LABEL, DOTS, BOXES] = [19, 14, 24];
  const layers = plot.layer ?? [plot];
  const kinds = layers.find((layer) => layer.encoding?.yOffset)?.encoding.yOffset.sort?.length;
  const boxes = layers.some((layer) => ["rect", "bar"].includes(layer.mark?.type));
  const band = kinds ? kinds * plot.height.step : boxes ? BOXES : DOTS;
  const gap = LABEL / (LABEL + band);
  if (!kinds) plot.height.step = LABEL + band;
  spec.config.scale = {
    bandPaddingInner: gap, bandPaddingOuter: gap, bandWithNestedOffsetPaddingInner: gap, bandWithNestedOffsetPaddingOuter: gap,
  };
  spec.config.axisYBand = {
    labelAlign: "left", labelBaseline: "bottom", labelPadding: -2, labelLimit: 310, ticks: false, domain: false,
    zindex: 1, // A rule across the rows then passes behind the labels, which the style sheet gives a white edge.
    // The offset of the ticks moves the grid too, which then runs between one row and the next row's label.
    grid: !boxes, tickOffset: -band / 2 - LABEL + 2, labelOffset: LABEL - 2,
  };
}

async function drawChart(holder) {
  const room = holder.clientWidth;
  const spec = JSON.parse(holder.dataset.spec);
  const plot = spec.spec ?? spec;
  if (room < NARROW_CHART) {
    if (plot.height?.step) putLabelsAbove(spec, plot);
    spec.config.axisXBand = { labelAngle: -90 };
  }
  const live = document.createElement("div");
  const embed = () => vegaEmbed(live, structuredClone(spec), { actions: false, renderer: "svg" });
  let { view } = await embed();
  const tooWide = live.querySelector("svg").getAttribute("width") - room;
  if (tooWide > 0 && typeof plot.width === "number") {
    plot.width = Math.max(plot.width - tooWide, 150);
    view.finalize();
    ({ view } = await embed());
  }
  const detail = holder.parentElement.querySelector(".jf-detail");
  if (detail && spec.params?.some(({ name }) => name === "readout")) {
    detail.textContent = view.signal("readout");
    view.addSignalListener("readout", (_, text) => (detail.textContent = text));
  } else if (detail) {
    view.addEventListener("click", (_, mark) => {
      if (!mark?.datum?.detail) return;
      detail.textContent = mark.datum.detail;
      detail.scrollIntoView({ block: "nearest" });
    });
  }
  holder.replaceChildren(live);
  holder.dataset.live = "true";
}

for (const holder of document.querySelectorAll(".jf-chart")) {
  let drawnFor = -1;
  // This fires once at the start, and again when the phone is turned or a folded cell is opened.
  const draw = () => {
    if (Math.abs(holder.clientWidth - drawnFor) < 20 && drawnFor >= 0) return;
    drawnFor = holder.clientWidth;
    drawChart(holder);
  };
  draw();
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(holder);
}
