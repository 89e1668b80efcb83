// The parts that pages are made of. Text goes into them as text nodes, and never as markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().map((child) => child ?? ""));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

export const button = (label, onclick, disabled = false) =>
  html("button", { type: "button", onclick, disabled }, label);

export const count = (value) =>
  value == null ? "" : value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

function scaled(value, units) {
  if (value == null) return "";
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${count(value / size)} ${unit}`;
}

export const duration = (seconds) =>
  scaled(seconds, [[1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);
export const bytes = (size) =>
  scaled(size, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [1024 ** power, unit]));

export const tiles = (figures) =>
  html("div", { class: "row" }, Object.entries(figures).map(([label, value]) =>
    html("div", { class: "tile" }, html("span", {}, label), html("b", {}, value || "–"))));

// A column has a title, a function from a row to a cell, and perhaps `isNumber`.
export function table(columns, rows, heading = (column) => column.title) {
  const cells = (tag, content) => html("tr", {}, columns.map((column) =>
    html(tag, { class: column.isNumber ? "number" : false }, content(column))));
  const body = rows.map((row) => cells("td", (column) => column.cell(row)));
  const none = html("tr", {}, html("td", { class: "faint", colspan: columns.length }, "None"));
  return html("div", { class: "scroll" }, html("table", {},
    html("thead", {}, cells("th", heading)), html("tbody", {}, rows.length ? body : none)));
}

function chart(title, times, series, format) {
  const [left, right, top, bottom] = [52, 356, 8, 92];
  const most = Math.max(1, ...Object.values(series).flat());
  const span = times.length > 1 ? times.at(-1) - times[0] : 0;
  const x = (time) => right - (span && ((times.at(-1) - time) / span) * (right - left));
  const y = (value) => bottom - (value / most) * (bottom - top);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  return html("figure", {},
    html("figcaption", {}, html("b", {}, title),
      Object.keys(series).map((name, index) => html("span", { class: `series-${index}` }, name))),
    svg("svg", { viewBox: "0 0 360 108", role: "img", "aria-label": title },
      [0, most].flatMap((value) => [
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        label(left - 5, y(value) + 3, "end", format(value)),
      ]),
      label(left, 105, "start", `${duration(span)} ago`),
      label(right, 105, "end", "now"),
      Object.values(series).map((values, index) => svg("polyline", {
        class: `series-${index}`,
        points: values.map((value, place) => `${x(times[place])},${y(value)}`).join(" "),
      }))));
}

export const charts = (history) =>
  html("div", { class: "row" },
    chart("Depth", history.time, { ready: history.ready, unacked: history.unacked }, count),
    chart("Per second", history.time, { in: history.publish_rate, out: history.ack_rate }, count),
    chart("Age", history.time, { "oldest ready": history.oldest_age }, duration));
