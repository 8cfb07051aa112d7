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

/** All of them, with even runs cut short: `0-7, 16, 20, ..., 60`. */
function spellDevices(devices) {
  const runs = [];
  for (let start = 0, end = 1; start < devices.length; start = end++) {
    const step = devices[end] - devices[start];
    while (devices[end] - devices[end - 1] === step) end++;
    if (end - start < (step === 1 ? 3 : 5)) end = start + 1;
    const [first, last] = [devices[start], devices[end - 1]];
    if (first === last) runs.push(first);
    else if (step === 1) runs.push(`${first}\u2013${last}`);
    else runs.push(first, first + step, "\u2026", last);
  }
  return runs.join(", ");
}

/** One panel shows two dimensions. If more are split, each of their parts has a panel. */
function drawBlocks({ shape, blockShape }, { axes, shown, parts, firsts, offsets, order }) {
  const split = range(shape.length).filter((dim) => parts[dim] > 1);
  const across = split.at(-1) > 0 || shape.length === 1 ? split.pop() : undefined;
  const down = split.pop();
  const [height, width] = [shown[down] ?? 1, shown[across] ?? 1];
  const span = (dim, part) =>
    [part, part + 1].map((at) => Math.min(at * blockShape[dim], shape[dim])).join(":");
  const label = (dim, part) => html("div", { class: "span" }, dim !== undefined && span(dim, part));
  const block = (number) => {
    const devices = offsets.map((offset) => firsts[number] + offset);
    const ids = devices.map((place) => data.orders[order][place] ?? place);
    const style = `--hue: ${(220 + number * 137.5) % 360}`;
    return html("div", { class: "block", style }, spellDevices(ids));
  };
  const way = (name, dim) => parts[dim] > 1 && note(`${name}: dimension ${dim}, by ${axes[dim]}.`);
  const panels = range(firsts.length / (height * width)).map((panel) => {
    let rest = panel;
    const fixed = split.toReversed().map((dim) => {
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
    return [note(fixed.reverse().join(", ")), html("div", { class: "grid", style }, top, rows)];
  });
  return [way("Down", down), way("Across", across), html("div", { class: "scroll" }, panels)];
}

function drawLayout(placement) {
  const grid = data.grids[placement.grid];
  if (!grid) return null;
  const blocks = grid.parts.reduce((product, parts) => product * parts, 1);
  const [copies, shown] = [grid.offsets.length, grid.firsts.length];
  return html(
    "div",
    { class: "layout" },
    html("h3", {}, "Devices"),
    note(`Each holds ${placement.shard}.`),
    copies > 1 && note(`${copies} devices share a block, along ${grid.copyAxes}.`),
    drawBlocks(placement, grid),
    blocks > shown && note(`These are ${shown} of ${blocks} blocks.`),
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
    html("span", { class: "note" }, value.alias),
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
