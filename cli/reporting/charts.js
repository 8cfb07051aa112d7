// The memory curve and the timeline. Both draw at most a few shapes per pixel.

const MARGIN = 62;
const AXIS_HEIGHT = 16;

/**
 * A plot of `count` items along an axis from 0 to `length`, with a cursor and zoom. `plot` also has
 * `middle(item)`, `itemAt(position, y)`, `describe(item)`, `place(item)`, `tick(position)` and
 * `shapes(chart)`.
 */
class Chart {
  constructor(title, plot, open) {
    Object.assign(this, { plot, open, from: 0, to: plot.length, item: plot.first, width: 0 });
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
      const at = this.position(x);
      this.point(this.plot.itemAt(at, event.clientY - box.top), at);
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
    const place = this.plot.place(this.item);
    if (place.row !== null) this.open(place);
  }

  zoom(factor) {
    const span = Math.min((this.to - this.from) * factor, this.plot.length);
    this.show(this.at - span / 2, span);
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
    if (this.at < this.from || this.at > this.to) this.zoom(1);
  }

  /** An item in a loop comes many times, so the cursor may be `at` another than the first. */
  point(item, at) {
    this.item = clamp(item, 0, this.plot.count - 1);
    this.at = at ?? this.plot.middle(this.item);
    const x = this.x(this.at);
    const place = this.plot.place(this.item);
    const what = [place.title, placeName(place)].filter(Boolean).join(", ");
    const text = `${this.plot.describe(this.item)} ${what}`;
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
    this.point(this.item, this.at);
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
    place: (step) => places[steps[step]],
    shapes: (chart) => [
      ...[0, peak / 2, peak].map((bytes) => chart.level(y(bytes), spellBytes(bytes))),
      svg("path", { class: "curve", d: outline(chart) }),
      mark(chart, resident, "resident"),
      mark(chart, capacity, "capacity"),
    ],
  };
}

/**
 * Only the first trip of a loop is listed. This gives each loop the activities `inside` it, and
 * the `period` at which they repeat. It returns those that are in no loop.
 */
function nested(activities) {
  const around = [{ inside: [], end: Infinity, times: 0 }];
  for (const activity of activities) {
    const isInside = ({ end, times }) => activity.start < end && activity.times > times;
    while (!isInside(around.at(-1))) around.pop();
    around.at(-1).inside.push(activity);
    if (activity.lane !== "loop") continue;
    const period = (activity.end - activity.start) / activity.trips;
    around.push(Object.assign(activity, { inside: [], period }));
  }
  return around[0].inside;
}

function timePlot({ seconds, activities: listed }) {
  const LANE = 24;
  const names = { compute: "compute", communication: "links", loop: "loops" };
  const activities = listed
    .map(([name, lane, start, end, times, place, trips]) => {
      return { name, lane, start, end, times, place, trips };
    })
    .sort((a, b) => a.start - b.start || a.times - b.times);
  const outermost = nested(activities);
  const byLane = groupedBy(range(activities.length), (index) => [activities[index].lane]);
  const lanes = Object.keys(names).filter((lane) => lane !== "loop" || byLane.has(lane));
  const length = (index) => activities[index].end - activities[index].start;
  const best = (items, score) => items.reduce((a, b) => (score(b) > score(a) ? b : a));

  /** The seconds for which one run of an activity, with all its trips, keeps a lane busy. */
  const work = (activity, lane) =>
    activity.lane === lane
      ? activity.end - activity.start
      : activity.trips * (activity.inside ?? []).reduce((sum, one) => sum + work(one, lane), 0);

  /** The time in the first trip of each loop at which the same is done. */
  function inFirstTrip(time, among) {
    const loop = among.find(({ inside, start, end }) => inside && start <= time && time < end);
    return loop ? inFirstTrip(loop.start + ((time - loop.start) % loop.period), loop.inside) : time;
  }

  /** A wide activity has a gap after it. Narrow ones fill a pixel as high as they keep it busy. */
  function bars(chart, lane, bottom) {
    const bar = (x, width, share) => `M${x} ${bottom}h${width}v${-share * (LANE - 6)}h${-width}z`;
    const pixel = (chart.to - chart.from) / chart.width;
    const busy = new Map();
    let path = "";
    function add(activity, shift) {
      const { inside, period, trips } = activity;
      const [start, end] = [activity.start + shift, activity.end + shift];
      const [left, right] = [chart.x(start), chart.x(end)];
      if (left === right) return;
      if (activity.lane === lane && right - left > 4) path += bar(left, right - left - 1, 1);
      else if (inside && lane !== "loop" && period > 3 * pixel) {
        const last = Math.min(trips, (chart.to - start) / period);
        const first = Math.max(0, Math.floor((chart.from - start) / period));
        for (let trip = first; trip < last; trip++) {
          for (const inner of inside) add(inner, shift + trip * period);
        }
      } else {
        const share = work(activity, lane) / (end - start);
        for (let x = Math.floor(left); share && x < right; x++) {
          busy.set(x, (busy.get(x) ?? 0) + share * (Math.min(right, x + 1) - Math.max(left, x)));
        }
      }
    }
    for (const activity of outermost) add(activity, 0);
    for (const [x, share] of busy) path += bar(x, 1, Math.min(share, 1));
    return svg("path", { class: lane, d: path });
  }

  return {
    height: lanes.length * LANE,
    count: activities.length,
    length: seconds,
    narrowest: seconds / activities.reduce((sum, { times }) => sum + times, 0) / 4,
    first: best(byLane.get("communication") ?? [0], length),
    middle: (index) => activities[index].start + length(index) / 2,
    itemAt(position, y) {
      const lane = lanes[Math.floor(y / LANE)];
      const time = lane === "loop" ? position : inFirstTrip(position, outermost);
      const inLane = byLane.get(lane) ?? range(activities.length);
      return best(inLane, (at) => Math.min(time - activities[at].start, activities[at].end - time));
    },
    tick: spellSeconds,
    describe(index) {
      const { name, times } = activities[index];
      return `${spellSeconds(length(index))}${times > 1 ? `, ${times} times` : ""}: ${name} for`;
    },
    place: (index) => places[activities[index].place],
    shapes: (chart) =>
      lanes.map((lane, index) => [
        chart.level((index + 1) * LANE, "")[0],
        chart.label(index * LANE + 14, names[lane]),
        bars(chart, lane, (index + 1) * LANE),
      ]),
  };
}
