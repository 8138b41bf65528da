// Building and updating the page. A string only ever becomes a text node or an attribute's value, so
// nothing that a run says can become markup.

const SVG_TAGS = new Set(["svg", "path", "polygon", "circle", "text", "title"]);
const TONES = {
  running: "busy", joined: "good", completed: "good", ready: "rest", paused: "rest",
  starting: "warn", stopping: "warn", error: "bad", lost: "bad", failed: "bad", killed: "bad",
};

const byId = (id) => document.getElementById(id);
const absent = (value) => value === undefined || value === null;
/** Lua writes an empty list as {}. */
const list = (value) => (Array.isArray(value) ? value : []);
const toneOf = (state) => (Object.hasOwn(TONES, state) ? TONES[state] : "neutral");
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** The sum of a field, or undefined if no item has it. */
function total(items, field) {
  const values = items.map((item) => item[field]).filter(Number.isFinite);
  return values.length ? values.reduce((a, b) => a + b) : undefined;
}

/** An element, from "tag.class.class", optional attributes, and children; false ones are left out. */
function h(shape, ...rest) {
  const [tag, ...classes] = shape.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) made.setAttribute("class", classes.join(" "));
  if (rest[0]?.[ATTRIBUTES]) {
    for (const [name, value] of Object.entries(rest.shift()[ATTRIBUTES])) {
      if (!absent(value)) made.setAttribute(name, value);
    }
  }
  for (const child of rest.flat(Infinity)) {
    if (!absent(child) && child !== false && child !== "") made.append(child);
  }
  return made;
}

/** Marks attributes for `h`, so that no value from a run can be mistaken for them. */
const ATTRIBUTES = Symbol("attributes");
const attrs = (values) => ({ [ATTRIBUTES]: values });

/** Updates an element's children to match those of `wanted`. Unchanged nodes keep their focus,
 * selection and scroll position. */
function morph(element, wanted) {
  const old = [...element.childNodes];
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, i) => {
    if (!old[i]) return element.append(node);
    if (old[i].isEqualNode(node)) return;
    if (old[i].nodeName !== node.nodeName || !node.attributes) return old[i].replaceWith(node);
    for (const { name } of [...old[i].attributes]) {
      if (!node.hasAttribute(name)) old[i].removeAttribute(name);
    }
    for (const { name, value } of node.attributes) old[i].setAttribute(name, value);
    morph(old[i], node);
  });
  old.slice(fresh.length).forEach((node) => node.remove());
}

const fill = (element, ...children) => morph(element, h("div", children));

const show = {
  count: (n, noun) => `${show.whole(n)} ${noun}${n === 1 ? "" : "s"}`,
  whole: (n) => n.toLocaleString("en"),
  number(n) {
    if (typeof n !== "number") return String(n);
    const size = Math.abs(n);
    if (size >= 1e12 || (size < 1e-4 && n !== 0)) return n.toExponential(2).replace(/\.?0+e/, "e");
    return size >= 1000 ? show.whole(Math.round(n)) : String(Number(n.toPrecision(4)));
  },
  percent: (share) => `${(share * 100).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`,
  bytes: (n) => (n >= 2 ** 30 ? `${(n / 2 ** 30).toFixed(1)} GiB` : `${(n / 2 ** 20).toFixed(1)} MiB`),
  latency: (seconds) => (seconds < 1 ? `${Number((seconds * 1000).toPrecision(3))} ms` : `${show.number(seconds)} s`),
  duration(seconds) {
    if (seconds < 60) return `${Number(seconds).toFixed(1)} s`;
    const minutes = Math.floor(seconds / 60);
    if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
    return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  },
};

const badge = (text, tone = toneOf(text)) => h(`span.badge.${tone}`, text);
const logLink = (worker) => h("a", attrs({ href: "#logs", "data-log": worker }), worker);
const card = (title, ...children) => h("div.card", title && h("h3", title), children);

/** A row of figures, from [label, value, format]; those with no value are left out. */
function tiles(...figures) {
  return h("div.tiles", figures.map(([label, value, format = show.whole]) =>
    !absent(value) && h("div.card", h("span.quiet", label), h("b", format(value)))));
}

function meter(used, all, tone = "busy") {
  const width = `width: ${Math.min(100, (100 * used) / all || 0)}%`;
  return [`${show.number(used)} of ${show.number(all)}`, h(`span.meter.${tone}`, h("i", attrs({ style: width })))];
}

/** How the reader has sorted and expanded each list, by its name. */
const lists = new Map();

function listState(name, limit) {
  if (!lists.has(name)) lists.set(name, { limit });
  return lists.get(name);
}

function moreButton(name, count) {
  const left = count - lists.get(name).limit;
  return left > 0 && h("button.more", attrs({ "data-more": name }), `Show more (${show.whole(left)} left)`);
}

/**
 * A table that can be sorted. A column in which no row has a value is left out.
 * @param {string} name
 * @param {{title: string, field: string, format?: Function, number?: boolean}[]} columns
 * @param {object[]} rows
 */
function table(name, columns, rows, limit = 8) {
  const state = listState(name, limit);
  const used = columns.filter(({ field }) => rows.some((row) => !absent(row[field])));
  const sorted = !state.field ? rows : [...rows].sort((x, y) => {
    const [a, b] = [x[state.field], y[state.field]];
    if (absent(a) || absent(b)) return absent(a) - absent(b);
    return (typeof a === "number" ? a - b : naturally(a, b)) * (state.down ? -1 : 1);
  });
  const heads = used.map(({ title, field, number }) => h(number ? "th.number" : "th",
    attrs({ "aria-sort": state.field === field ? (state.down ? "descending" : "ascending") : null }),
    h("button", attrs({ "data-sort": name, "data-field": field, "data-down": number }), title)));
  const cells = (row) => used.map(({ field, format, number }) => h(number ? "td.number" : "td",
    !absent(row[field]) && (format ?? show.number)(row[field], row)));
  return [
    h("div.scroll", h("table", h("thead", h("tr", heads)),
      h("tbody", sorted.slice(0, state.limit).map((row) => h("tr", cells(row)))))),
    moreButton(name, rows.length),
  ];
}

const textColumn = (title, field, format) => ({ title, field, format });
const numberColumn = (title, field, format) => ({ title, field, format, number: true });

/** Handles a click on a table's heading or on "Show more". Returns false for any other click. */
function clickList({ sort, field, down, more }) {
  const state = lists.get(sort ?? more);
  if (sort) Object.assign(state, { field, down: state.field === field ? !state.down : !!down });
  if (more) state.limit *= 4;
  return !!state;
}
