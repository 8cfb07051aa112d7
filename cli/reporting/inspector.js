// The selected value: its sharding, the reasons for it, and which device holds which block.

function lineOf(number) {
  const [depth, text, row, value] = data.lines[number];
  return { depth, text: data.texts[text], row, value: values[value] };
}

function chooser(label, choices, chosen, choose) {
  if (choices.length < 2) return null;
  const change = (event) => {
    choose(event.target.selectedIndex);
    byId("inspector").querySelector(`[aria-label="${label}"]`)?.focus();
  };
  const options = choices.map((choice) => html("option", {}, choice));
  const select = html("select", { "aria-label": label, change }, options);
  select.selectedIndex = chosen;
  return select;
}

function instanceName({ which, placement }) {
  const steps = which.map(lineOf).map(({ text, row }) => `${text}, line ${data.lineNumbers[row]}`);
  return `${steps.join("; ")} ${axesOf(placement)}`;
}

function drawReason(number, source) {
  const { depth, text, row, value } = lineOf(number);
  const follow = () => {
    source.select(row, value);
    source.view.focus();
  };
  return html(
    "div",
    { class: depth ? "reason" : "reason lead", style: `--depth: ${depth}` },
    html("span", {}, text),
    row !== null && link(`line ${data.lineNumbers[row]}`, follow),
  );
}

function drawCollectives(row) {
  const lines = collectivesOnRow.get(row)?.map(({ title }) => html("p", { class: "reason" }, title));
  const heading = html("h3", {}, `Caused by line ${data.lineNumbers[row]}`);
  return lines && html("div", { class: "caused" }, heading, lines);
}

/** One panel shows two dimensions. If more are split, each of their parts has a panel. */
function drawBlocks({ shape, blockShape }, { shown, parts, devices, copies }) {
  const split = range(shape.length).filter((dim) => parts[dim] > 1);
  const across = split.at(-1) > 0 || shape.length === 1 ? split.pop() : undefined;
  const down = split.pop();
  const [height, width] = [shown[down] ?? 1, shown[across] ?? 1];
  const span = (dim, part) =>
    [part, part + 1].map((at) => Math.min(at * blockShape[dim], shape[dim])).join(":");
  const label = (dim, part) => html("div", { class: "span" }, dim !== undefined && span(dim, part));
  const block = (number) => {
    const holders = devices[number].slice(0, width > 2 ? 2 : 8);
    const more = copies > holders.length && ` +${copies - holders.length}`;
    const title = `devices ${devices[number].join(", ")}`;
    const style = `--hue: ${(220 + number * 137.5) % 360}`;
    return html("div", { class: "block", style, title }, holders.join(", "), more);
  };
  return range(devices.length / (height * width)).map((panel) => {
    let rest = panel;
    const places = split.toReversed().map((dim) => {
      const part = rest % shown[dim];
      rest = Math.floor(rest / shown[dim]);
      return `dimension ${dim} at ${span(dim, part)}`;
    });
    const rows = range(height).map((y) => [
      label(down, y),
      range(width).map((x) => block((panel * height + y) * width + x)),
    ]);
    const style = `grid-template-columns: auto repeat(${width}, 1fr)`;
    const top = [label(), range(width).map((x) => label(across, x))];
    return [note(places.reverse().join(", ")), html("div", { class: "grid", style }, top, rows)];
  });
}

function drawLayout(placement) {
  const grid = data.grids[placement.grid];
  if (!grid) return null;
  const blocks = grid.parts.reduce((product, parts) => product * parts, 1);
  return html(
    "div",
    { class: "layout" },
    html("h3", {}, "Devices"),
    note(`Each holds ${placement.shard}.`),
    grid.copies > 1 && note(`${grid.copies} devices share a block, along ${grid.copyAxes}.`),
    html("div", { class: "scroll" }, drawBlocks(placement, grid)),
    blocks > grid.devices.length && note(`These are ${grid.devices.length} of ${blocks} blocks.`),
  );
}

function drawValue(source, row, value, chosen) {
  const { placement, reasons } = value.instances[chosen];
  const neighbours = valuesOnRow.get(value.row);
  const title = html(
    "div",
    { class: "bar" },
    html("h2", {}, value.label),
    html("code", {}, placement.type),
    html("code", { class: "string" }, placement.sharding ?? "no sharding"),
    html("span", { class: "note" }, value.origin),
    chooser("Value", neighbours.map(({ label }) => label), neighbours.indexOf(value), (index) =>
      source.select(row, neighbours[index]),
    ),
    chooser("Instance", value.instances.map(instanceName), chosen, (index) =>
      inspect(source, row, value, index),
    ),
  );
  const why = reasons.map((line) => drawReason(line, source));
  if (!why.length) why.push(note("It has no dimension to split."));
  const left = html("div", { class: "reasons" }, drawCollectives(row), html("h3", {}, "Why"), why);
  return [title, html("div", { class: "columns" }, left, drawLayout(placement))];
}

function inspect(source, row, value, instance = 0) {
  const content = value
    ? drawValue(source, row, value, instance)
    : [drawCollectives(row), note("This line defines no value.")];
  byId("inspector").replaceChildren(html("div", {}, content));
  byId("inspector").scrollTop = 0;
}
