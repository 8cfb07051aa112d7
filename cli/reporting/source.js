// The MLIR. Only the rows in view exist as elements, so its length does not matter.

const ROW_HEIGHT = 20;
const TALLEST = 8e6; // pixels; browsers cut off much taller elements
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>//.*)`,
    String.raw`(?<string>"(?:[^"\\]|\\.)*")`,
    String.raw`(?<value>%[\w$.-]+(?:#\d+)?)`,
    String.raw`(?<type>tensor<[^<>]*>)`,
    String.raw`(?<op>(?<![\w#@.])(?:(?:stablehlo|chlo|sdy|func)\.\w+|return|call)\b(?! =))`,
  ].join("|"),
  "g",
);

/** Names are used again in other functions and regions: this finds the latest definition. */
function valueNamed(name, row) {
  const found = valuesByName.get(name) ?? [];
  return found.findLast((value) => value.row <= row) ?? found[0];
}

/** The pieces of a row's text, each with its kind and the value that it names. */
function tokensOf(row) {
  return tokenized(data.rows[row], TOKEN).map((token) =>
    token.kind === "value" ? { ...token, value: valueNamed(token.text, row) } : token,
  );
}

/** Those that the row defines, and then those that it uses. */
function valuesAt(row) {
  const used = tokensOf(row).flatMap((token) => token.value ?? []);
  return [...new Set([...(valuesOnRow.get(row) ?? []), ...used])];
}

function axesOf({ grid }) {
  if (grid === undefined) return "";
  return `[${data.grids[grid].axes.map((axes) => axes || "-").join(" ")}]`;
}

class SourceView {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.view = byId("source");
    this.rows = byId("rows");
    this.height = Math.min(data.rows.length * ROW_HEIGHT, TALLEST);
    const widest = data.placements.reduce((most, one) => Math.max(most, axesOf(one).length), 0);
    this.rows.style.height = `${this.height}px`;
    this.rows.style.setProperty("--digits", String(data.lineNumbers.at(-1)).length);
    this.rows.style.setProperty("--axes", Math.min(widest + 2, 26));
    this.view.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.view);
    const page = () => Math.floor(this.view.clientHeight / ROW_HEIGHT) - 1;
    onKeys(this.view, {
      ArrowUp: () => this.select(this.row - 1),
      ArrowDown: () => this.select(this.row + 1),
      ArrowLeft: () => this.stepWithinRow(-1),
      ArrowRight: () => this.stepWithinRow(1),
      PageUp: () => this.select(this.row - page()),
      PageDown: () => this.select(this.row + page()),
      Home: () => this.select(0),
      End: () => this.select(Infinity),
      Enter: () => this.value && this.select(this.value.row, this.value),
    });
  }

  /** Rows of text for each pixel that is scrolled: more than 1 beyond the tallest element. */
  get pace() {
    const shown = this.view.clientHeight;
    return this.height < TALLEST ? 1 : (data.rows.length * ROW_HEIGHT - shown) / (TALLEST - shown);
  }

  /** `python` is the line that led here, which an op in a shared function cannot tell. */
  select(row, value, python) {
    this.row = clamp(row, 0, data.rows.length - 1);
    this.value = value ?? valuesOnRow.get(this.row)?.[0];
    const shown = this.view.clientHeight;
    const top = this.row * ROW_HEIGHT;
    const scrolled = this.view.scrollTop * this.pace;
    const nearest = clamp(scrolled, top + ROW_HEIGHT - shown, top);
    const isFar = Math.abs(nearest - scrolled) > 2 * ROW_HEIGHT;
    this.view.scrollTop = (isFar ? top - shown / 2 : nearest) / this.pace;
    this.view.setAttribute("aria-activedescendant", `row-${this.row}`);
    this.draw();
    this.onSelect(this.row, this.value, python);
  }

  stepWithinRow(step) {
    const found = valuesAt(this.row);
    this.select(this.row, found[clamp(found.indexOf(this.value) + step, 0, found.length - 1)]);
    const chosen = byId(`row-${this.row}`).querySelector(".chosen");
    chosen?.scrollIntoView({ block: "nearest", inline: "center" });
  }

  draw() {
    const { scrollTop, clientHeight } = this.view;
    const top = scrollTop * this.pace;
    const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - 10);
    const end = Math.min(data.rows.length, Math.ceil((top + clientHeight) / ROW_HEIGHT) + 10);
    const rows = range(end - first).map((index) => this.drawRow(first + index, scrollTop - top));
    this.rows.replaceChildren(...rows);
  }

  drawRow(row, shift) {
    const pieces = tokensOf(row).map(({ text, kind, value }) => {
      if (!value) return kind ? html("span", { class: kind }, text) : text;
      const click = (event) => {
        event.stopPropagation();
        this.select(row, value);
      };
      // A loop's condition and body each have an argument under the one name.
      const isChosen = value.label === this.value?.label && value.row === this.value.row;
      return html("span", { class: isChosen ? "value chosen" : "value", click }, text);
    });
    const attributes = {
      id: `row-${row}`,
      class: collectivesOnRow.has(row) ? "row communicates" : "row",
      role: "option",
      "aria-selected": row === this.row,
      style: `top: ${row * ROW_HEIGHT + shift}px`,
      click: () => getSelection().isCollapsed && this.select(row),
    };
    return html("div", attributes, this.drawGutter(row), html("span", { class: "text" }, pieces));
  }

  /** The line's number, and the sharding of its first value; a `+` if there are others. */
  drawGutter(row) {
    const line = data.lineNumbers[row];
    const instances = (valuesOnRow.get(row) ?? []).flatMap((value) => value.instances);
    const [axes = "", ...others] = new Set(instances.map(({ placement }) => axesOf(placement)));
    return html(
      "span",
      { class: "gutter" },
      html("span", { class: "line-number" }, line === data.lineNumbers[row - 1] ? "" : `${line}`),
      html(
        "span",
        { class: /^[-[\] ]*$/.test(axes) ? "axes" : "axes split", title: axes },
        others.length ? `${axes} +` : axes,
      ),
    );
  }
}
