// Each chart is already on the page as a picture.
// This swaps in the live one, laid out for the room that it has.
const NARROW_CHART = 480;

function layersOf(plot) {
  return plot.layer ? plot.layer.flatMap(layersOf) : [plot];
}

// Whether a plot has a labelled row for each value, and no fixed height.
function hasRows(plot) {
  const labelled = layersOf(plot).some((layer) => layer.encoding?.y?.type === "nominal");
  return labelled && typeof plot.height !== "number";
}

// Beside a phone's plot there is no room for the rows' labels, so each goes above its row.
function putLabelsAbove(spec, plot) {
  // Heights in pixels: of a label, of a row of dots, and of a row of boxes or bars.
  const LABEL = 19;
  const DOTS = 14;
  const BOXES = 24;
  const layers = layersOf(plot);
  plot.height ??= { step: spec.config.view.step ?? 22 };
  for (const { encoding } of layers) {
    if (encoding?.y?.field) encoding.y.scale = { ...encoding.y.scale, type: "band" };
  }
  const kind = layers.find((layer) => layer.encoding?.yOffset)?.encoding.yOffset.field;
  const rows = Object.values(spec.datasets ?? {}).flat();
  const kinds = new Set(rows.map((row) => row[kind]).filter(Boolean)).size;
  const boxes = layers.some((layer) => ["rect", "bar"].includes(layer.mark?.type));
  const plainBand = boxes ? BOXES : DOTS;
  const band = kinds ? kinds * plot.height.step : plainBand;
  const gap = LABEL / (LABEL + band);
  if (!kinds) plot.height.step = LABEL + band;
  spec.config.scale = {
    bandPaddingInner: gap,
    bandPaddingOuter: gap,
    bandWithNestedOffsetPaddingInner: gap,
    bandWithNestedOffsetPaddingOuter: gap,
  };
  spec.config.axisYBand = {
    labelAlign: "left",
    labelBaseline: "bottom",
    labelPadding: -2,
    labelFontSize: 11,
    labelLimit: 310,
    ticks: false,
    domain: false,
    // A rule across the rows passes behind the labels, which the style sheet gives a white edge.
    zindex: 1,
    // The ticks' offset moves the grid too, to run between one row and the next row's label.
    grid: !boxes,
    tickOffset: -band / 2 - LABEL + 2,
    labelOffset: LABEL - (boxes ? 5 : 2),
  };
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function centre(mark) {
  const { left, top, width, height } = mark.getBoundingClientRect();
  return [left + width / 2, top + height / 2];
}

// The closest mark in an arrow's direction.
// One that is in line counts as closer than one off to the side.
function nextMark(marks, from, [across, down]) {
  const [x, y] = centre(from);
  const steps = marks.map((mark) => {
    const [dx, dy] = [centre(mark)[0] - x, centre(mark)[1] - y];
    return { mark, ahead: dx * across + dy * down, aside: Math.abs(dx * down + dy * across) };
  });
  const cost = ({ ahead, aside }) => ahead + 30 * aside;
  const candidates = steps.filter(({ ahead }) => ahead > 1);
  candidates.sort((one, other) => cost(one) - cost(other));
  return candidates[0]?.mark ?? from;
}

// Vega puts a tooltip on whichever side of the mark has room. On a phone, neither may have.
function keepTooltipOnScreen() {
  const tooltip = document.querySelector("#vg-tooltip-element.visible");
  if (!tooltip) return;
  const { left, top, width, height } = tooltip.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  tooltip.style.left = `${Math.max(0, Math.min(left, clientWidth - width))}px`;
  tooltip.style.top = `${Math.max(0, Math.min(top, clientHeight - height))}px`;
}

// A tooltip is fixed to the screen, so it would stay behind when its mark moves.
function hideTooltip() {
  document.querySelector("#vg-tooltip-element")?.classList.remove("visible");
}
addEventListener("scroll", hideTooltip, { capture: true, passive: true });

// Vega's tooltips follow a mouse. This gives them to a finger and to the arrow keys too.
function letMarksBePicked(picture, view, detail) {
  const marks = () =>
    [...picture.querySelectorAll(".role-mark:is(.mark-rect, .mark-symbol) > path")].filter(
      (mark) => mark.__data__.tooltip,
    );
  const spoken = document.createElement("span");
  Object.assign(spoken, { className: "visually-hidden", ariaLive: "polite" });
  let picked;
  const pick = (mark) => {
    picked?.classList.remove("jf-picked");
    picked = mark;
    mark?.classList.add("jf-picked");
    const [clientX, clientY] = mark ? centre(mark) : [];
    const item = mark?.__data__;
    view.tooltip()(view, { clientX, clientY }, item, item?.tooltip);
    keepTooltipOnScreen();
    if (detail && item?.datum.detail) {
      detail.textContent = item.datum.detail;
    } else {
      const fields = Object.entries(item?.tooltip ?? {});
      spoken.textContent = fields.map((field) => field.join(": ")).join(", ");
    }
  };
  if (!marks().length) return;
  picture.after(spoken);
  Object.assign(picture, {
    tabIndex: 0,
    role: "application",
    ariaLabel: "The chart's marks. Use the arrow keys to go through them.",
  });
  picture.addEventListener("focus", () => picture.matches(":focus-visible") && pick(marks()[0]));
  picture.addEventListener("blur", () => pick(undefined));
  picture.addEventListener("keydown", (event) => {
    if (event.key === "Escape") pick(undefined);
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    event.stopPropagation(); // The theme would turn the page.
    pick(picked?.isConnected ? nextMark(marks(), picked, ARROWS[event.key]) : marks()[0]);
  });
  // A finger is wider than a dot, so the nearest one within reach will do.
  picture.addEventListener("click", ({ clientX, clientY }) => {
    const distance = (mark) => Math.hypot(centre(mark)[0] - clientX, centre(mark)[1] - clientY);
    const [nearest] = marks().sort((one, other) => distance(one) - distance(other));
    pick(nearest && distance(nearest) < 40 ? nearest : undefined);
  });
}

const views = new WeakMap();

async function drawChart(holder) {
  const room = holder.clientWidth;
  const spec = JSON.parse(holder.dataset.spec);
  const plot = spec.spec ?? spec;
  const earlier = views.get(holder);
  if (earlier) {
    // The controls keep what the reader had chosen.
    for (const control of spec.params ?? []) {
      if (control.bind) control.value = earlier.signal(control.name);
    }
  }
  if (room < NARROW_CHART) {
    if (hasRows(plot)) putLabelsAbove(spec, plot);
    spec.config.axisXBand = { labelAngle: -90 };
  }
  const live = document.createElement("div");
  const embed = () => vegaEmbed(live, structuredClone(spec), { actions: false, renderer: "svg" });
  let { view } = await embed();
  const tooWide = live.querySelector("svg").getAttribute("width") - room;
  const width = plot.width ?? spec.config.view.continuousWidth;
  if (tooWide > 0 && typeof width === "number") {
    plot.width = Math.max(width - tooWide, 150);
    view.finalize();
    ({ view } = await embed());
  }
  const figure = holder.closest(".jf-figure");
  const detail = figure.querySelector(".jf-detail");
  const captions = { headline: figure.querySelector(".jf-title b"), readout: detail };
  for (const [name, text] of Object.entries(captions)) {
    if (!text || !spec.params?.some((param) => param.name === name)) continue;
    text.textContent = view.signal(name);
    view.addSignalListener(name, (_, words) => (text.textContent = words));
  }
  letMarksBePicked(live.querySelector("svg.marks"), view, detail);
  const controls = (chart) => [...chart.querySelectorAll("input, select, svg.marks")];
  const focused = controls(holder).indexOf(document.activeElement);
  holder.replaceChildren(live);
  controls(live)[focused]?.focus({ preventScroll: true });
  earlier?.finalize();
  views.set(holder, view);
  holder.dataset.live = "true";
}

for (const holder of document.querySelectorAll(".jf-chart")) {
  let drawnFor = -1;
  let drawing = Promise.resolve();
  // This fires once at the start, and again when the phone is turned or a folded cell is opened.
  const draw = () => {
    if (Math.abs(holder.clientWidth - drawnFor) < 20 && drawnFor >= 0) return;
    drawnFor = holder.clientWidth;
    drawing = drawing.then(() => drawChart(holder));
  };
  draw();
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(holder);
}
