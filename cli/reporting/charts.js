// The memory curve and the timeline. Both draw at most a few shapes per pixel.

const MARGIN = 62;
const AXIS_HEIGHT = 16;

/**
 * A plot of `count` items along an axis from 0 to `length`, with a cursor and zoom. `plot` also has
 * `middle(item)`, `itemAt(position, y)`, `describe(item)`, `subject(item)`, `tick(position)` and
 * `shapes(chart)`.
 */
class Chart {
  constructor(title, plot, source) {
    Object.assign(this, { plot, source, from: 0, to: plot.length, item: plot.first, width: 0 });
    this.readout = html("span", { class: "hint" });
    this.cursor = svg("line", { class: "cursor", y2: plot.height });
    this.brush = svg("rect", { class: "brush", height: plot.height });
    this.image = svg("svg", {
      class: "chart",
      height: plot.height + AXIS_HEIGHT,
      tabindex: 0,
      role: "slider",
      "aria-label": title,
      "aria-valuemax": plot.count - 1,
    });
    const zoomer = (text, label, factor) =>
      html("button", { type: "button", "aria-label": label, click: () => this.zoom(factor) }, text);
    const zoomers = [zoomer("+", "Zoom in", 1 / 3), zoomer("\u2212", "Zoom out", 3)];
    const bar = html("div", { class: "bar" }, html("h2", {}, title), this.readout, zoomers);
    this.node = html("section", { class: "card" }, bar, this.image);
    this.listenToKeys();
    this.listenToPointer();
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  x(position) {
    return MARGIN + clamp((position - this.from) / (this.to - this.from), 0, 1) * this.width;
  }

  position(x) {
    return this.from + clamp((x - MARGIN) / this.width, 0, 1) * (this.to - this.from);
  }

  listenToKeys() {
    const stride = Math.ceil(this.plot.count / 20);
    onKeys(this.image, {
      ArrowLeft: () => this.moveTo(this.item - 1),
      ArrowRight: () => this.moveTo(this.item + 1),
      PageUp: () => this.moveTo(this.item - stride),
      PageDown: () => this.moveTo(this.item + stride),
      Home: () => this.moveTo(0),
      End: () => this.moveTo(Infinity),
      Enter: () => this.showSource(),
      "+": () => this.zoom(1 / 3),
      "-": () => this.zoom(3),
      Escape: () => this.zoom(Infinity),
    });
  }

  /** Pointing reads a figure, a click goes to the source, and a drag zooms. */
  listenToPointer() {
    let pressedAt = null;
    const follow = (event) => {
      const box = this.image.getBoundingClientRect();
      const x = event.clientX - box.left;
      this.point(this.plot.itemAt(this.position(x), event.clientY - box.top));
      const ends = [x, pressedAt ?? x].sort((a, b) => a - b);
      fill(this.brush, { x: ends[0], width: ends[1] - ends[0] }, []);
      return ends;
    };
    const pointerup = (event) => {
      if (pressedAt === null) return;
      const [left, right] = follow(event);
      pressedAt = null;
      follow(event);
      if (right - left < 5) this.showSource();
      else this.show(this.position(left), this.position(right) - this.position(left));
    };
    const pointerdown = (event) => ([pressedAt] = follow(event));
    const pointerleave = () => {
      pressedAt = null;
      this.brush.setAttribute("width", 0);
    };
    fill(this.image, { pointerdown, pointermove: follow, pointerup, pointerleave }, []);
  }

  showSource() {
    const [, row] = this.plot.subject(this.item);
    if (row !== null) this.source.select(row);
  }

  zoom(factor) {
    const span = Math.min((this.to - this.from) * factor, this.plot.length);
    this.show(this.plot.middle(this.item) - span / 2, span);
  }

  show(from, span) {
    const { length, narrowest } = this.plot;
    span = Math.min(Math.max(span, narrowest), length);
    this.from = clamp(from, 0, length - span);
    this.to = this.from + span;
    this.draw();
  }

  moveTo(item) {
    this.point(item);
    const middle = this.plot.middle(this.item);
    if (middle < this.from || middle > this.to) this.zoom(1);
  }

  point(item) {
    this.item = clamp(item, 0, this.plot.count - 1);
    const x = this.x(this.plot.middle(this.item));
    const [title, row] = this.plot.subject(this.item);
    const line = row === null ? "" : `, line ${data.lineNumbers[row]}`;
    const text = `${this.plot.describe(this.item)} ${title}${line}`;
    this.readout.textContent = text;
    fill(this.cursor, { x1: x, x2: x }, []);
    fill(this.image, { "aria-valuenow": this.item, "aria-valuetext": text }, []);
  }

  draw() {
    this.width = Math.max(1, Math.floor(this.image.getBoundingClientRect().width) - MARGIN - 1);
    const ticks = ["start", "middle", "end"].map((anchor, index) => {
      const x = MARGIN + (this.width * index) / 2;
      const place = { x, y: this.plot.height + AXIS_HEIGHT - 2, "text-anchor": anchor };
      return svg("text", place, this.plot.tick(this.position(x)));
    });
    this.image.replaceChildren(...this.plot.shapes(this).flat(), ...ticks, this.brush, this.cursor);
    this.point(this.item);
  }

  /** A line across, and a label in the margin. */
  level(y, text, style = "rule") {
    const line = svg("line", { class: style, x1: MARGIN, x2: MARGIN + this.width, y1: y, y2: y });
    return [line, this.label(y, text)];
  }

  label(y, text) {
    return svg("text", { x: MARGIN - 6, y: y + 4, "text-anchor": "end" }, text);
  }
}

function memoryPlot({ curve, steps, peakStep, resident, capacity }) {
  const [height, peak] = [104, curve[peakStep]];
  const y = (bytes) => height - (bytes / (peak || 1)) * (height - 8);

  /** Where steps share a pixel it shows the highest, so that no peak is lost. */
  function outline(chart) {
    const tallest = new Map();
    for (let step = Math.floor(chart.from); step < Math.min(chart.to, curve.length); step++) {
      const x = Math.round(chart.x(step));
      tallest.set(x, Math.max(tallest.get(x) ?? 0, curve[step]));
    }
    const stairs = Array.from(tallest, ([x, bytes]) => `H${x}V${y(bytes)}`).join("");
    return `M${MARGIN} ${height}${stairs}H${MARGIN + chart.width}V${height}`;
  }

  function mark(chart, bytes, name) {
    if (!bytes || bytes > peak || bytes < peak / 50) return [];
    const place = { x: MARGIN + 6, y: y(bytes) + (y(bytes) > height - 16 ? -4 : 12) };
    const [line] = chart.level(y(bytes), "", "level");
    return [line, svg("text", place, `${name}, ${spellBytes(bytes)}`)];
  }

  return {
    height,
    count: curve.length,
    length: curve.length,
    narrowest: 8,
    first: peakStep,
    middle: (step) => step + 0.5,
    itemAt: Math.floor,
    tick: (position) => `op ${Math.round(position)}`,
    describe: (step) => `${spellBytes(curve[step])} at`,
    subject: (step) => data.subjects[steps[step]],
    shapes: (chart) => [
      ...[0, peak / 2, peak].map((bytes) => chart.level(y(bytes), spellBytes(bytes))),
      svg("path", { class: "curve", d: outline(chart) }),
      mark(chart, resident, "resident"),
      mark(chart, capacity, "capacity"),
    ],
  };
}

function timePlot({ seconds, activities: listed }) {
  const LANE = 24;
  const names = { compute: "compute", communication: "links", loop: "loops" };
  const activities = listed
    .map(([name, lane, start, end, times, subject]) => ({ name, lane, start, end, times, subject }))
    .sort((a, b) => a.start - b.start);
  const byLane = groupedBy(range(activities.length), (index) => [activities[index].lane]);
  const lanes = Object.keys(names).filter((lane) => lane !== "loop" || byLane.has(lane));
  const length = (index) => activities[index].end - activities[index].start;
  const best = (items, score) => items.reduce((a, b) => (score(b) > score(a) ? b : a));

  /** A wide activity has a gap after it. Narrow ones fill a pixel as high as they keep it busy. */
  function bars(chart, lane, bottom) {
    const bar = (x, width, share) => `M${x} ${bottom}h${width}v${-share * (LANE - 6)}h${-width}z`;
    const busy = new Map();
    let path = "";
    for (const index of byLane.get(lane) ?? []) {
      const [left, right] = [chart.x(activities[index].start), chart.x(activities[index].end)];
      if (right - left > 4) path += bar(left, right - left - 1, 1);
      else {
        for (let x = Math.floor(left); x < right; x++) {
          busy.set(x, (busy.get(x) ?? 0) + Math.min(right, x + 1) - Math.max(left, x));
        }
      }
    }
    for (const [x, share] of busy) path += bar(x, 1, Math.min(share, 1));
    return svg("path", { class: lane, d: path });
  }

  return {
    height: lanes.length * LANE,
    count: activities.length,
    length: seconds,
    narrowest: seconds / activities.length / 4,
    first: best(byLane.get("communication") ?? [0], length),
    middle: (index) => activities[index].start + length(index) / 2,
    itemAt(time, y) {
      const inLane = byLane.get(lanes[Math.floor(y / LANE)]) ?? range(activities.length);
      return best(inLane, (at) => Math.min(time - activities[at].start, activities[at].end - time));
    },
    tick: spellSeconds,
    describe(index) {
      const { name, times } = activities[index];
      return `${spellSeconds(length(index))}${times > 1 ? `, ${times} times` : ""}: ${name} for`;
    },
    subject: (index) => data.subjects[activities[index].subject],
    shapes: (chart) =>
      lanes.map((lane, index) => [
        chart.level((index + 1) * LANE, "")[0],
        chart.label(index * LANE + 14, names[lane]),
        bars(chart, lane, (index + 1) * LANE),
      ]),
  };
}
