// The two drawings: who waits for whom, and who sends to whom.

const ROLE_TONES = { waiting: "neutral", awaited: "warn", cycle: "bad", cause: "bad" };

function arrowhead(x, y, angle, size) {
  const corner = (turn) => `${x - size * Math.cos(angle + turn)},${y - size * Math.sin(angle + turn)}`;
  return attrs({ points: `${x},${y} ${corner(0.42)} ${corner(-0.42)}` });
}

function waitNode(node, index) {
  return h(`div.node.${ROLE_TONES[node.role]}`, attrs({ "data-node": index + 1 }),
    h("h3", node.count === 1 ? logLink(node.label) : node.label, node.count > 4 && [" ", badge(show.count(node.count, "worker"))]),
    h("p", node.text),
    list(node.children).map((line) => h("p.child", line)),
    node.detail && h("p.quiet", node.detail));
}

function waitsOf({ graph, live }) {
  const nodes = list(graph.nodes);
  const columns = [];
  nodes.forEach((node, i) => (columns[node.column] ??= []).push(waitNode(node, i)));
  const circular = list(graph.edges).some(([from, to]) => nodes[to - 1].column <= nodes[from - 1].column);
  return [
    h("div.bar", h("h2", "Who waits for whom"), h("span.quiet", graph.caption)),
    card("",
      nodes.length
        ? h("div.scroll", h(circular ? "div.graph.circular" : "div.graph", h("svg"), columns.map((column) => h("div.column", column))))
        : h("p.quiet", live ? "No worker is waiting." : "No wait was recorded."),
      list(graph.notes).length > 0 && h("div.aside", graph.notes.map((note) => h("p", note)))),
  ];
}

/** Arrows go from left to right. One that closes a cycle goes back underneath. */
function drawWaitArrows({ graph }) {
  const drawing = document.querySelector("#waits .graph");
  if (!drawing) return;
  const origin = drawing.getBoundingClientRect();
  const gap = parseFloat(getComputedStyle(drawing).columnGap);
  const boxOf = (index) => {
    const box = drawing.querySelector(`[data-node="${index}"]`).getBoundingClientRect();
    return new DOMRect(box.x - origin.x, box.y - origin.y, box.width, box.height);
  };
  fill(drawing.querySelector("svg"), list(graph.edges).map(([from, to]) => {
    const [a, b] = [boxOf(from), boxOf(to)];
    const tone = graph.nodes[from - 1].role === "cycle" ? "bad" : "neutral";
    if (b.left > a.right) {
      const [ya, yb] = [a.top + a.height / 2, b.top + b.height / 2];
      const d = `M${a.right},${ya} H${b.left - gap} C${b.left - gap / 2},${ya} ${b.left - gap / 2 - 8},${yb} ${b.left - 8},${yb}`;
      return [h(`path.${tone}`, attrs({ d })), h(`polygon.${tone}`, arrowhead(b.left - 1, yb, 0, 10))];
    }
    const [xa, xb, low] = [a.left + a.width * 0.6, b.left + b.width * 0.4, origin.height - 4];
    const d = `M${xa},${a.bottom} C${xa},${low} ${xb},${low} ${xb},${b.bottom + 8}`;
    return [h(`path.${tone}`, attrs({ d })), h(`polygon.${tone}`, arrowhead(xb, b.bottom + 1, -Math.PI / 2, 10))];
  }));
}

/** @type {Map<string, object>} the answers of api/topology, by `topologyKey` */
const topologies = new Map();
/** The worker that the pointer was last on in a drawing. */
let pointedAt = null;
const MOST_NUMBERED = 32;
const topologyKey = (group) => JSON.stringify([group.name, group.count, group.topology]);
const withTopology = (run) => run.groups.filter((group) => group.topology && group.count > 1);
const shownTopologies = (run) => withTopology(run).slice(0, listState("topologies", 4).limit);

async function loadTopologies(run) {
  for (const group of shownTopologies(run)) {
    if (!topologies.has(topologyKey(group))) topologies.set(topologyKey(group), await ask("topology", { group: group.name }));
  }
}

/** A group's ranks on a circle, clockwise from the top. */
class Ring {
  constructor(count) {
    this.count = count;
    this.numbered = count <= MOST_NUMBERED;
    this.dot = this.numbered ? 12 : Math.max(2, Math.min(7, 420 / count));
  }

  at(rank) {
    const angle = (2 * Math.PI * rank) / this.count;
    return [150 * Math.sin(angle), -150 * Math.cos(angle)];
  }

  /** A line between two ranks, bent towards the middle and to one side, so that it avoids the
   * reverse link and the ranks in between. */
  link([from, to]) {
    const [[xa, ya], [xb, yb]] = [this.at(from), this.at(to)];
    const pull = this.count > 8 ? 0.92 - Math.hypot(xb - xa, yb - ya) / 600 : 1;
    const [xc, yc] = [((xa + xb) / 2) * pull + (yb - ya) * 0.06, ((ya + yb) / 2) * pull - (xb - xa) * 0.06];
    const angle = Math.atan2(yb - yc, xb - xc);
    const [x, y] = [xb - this.dot * Math.cos(angle), yb - this.dot * Math.sin(angle)];
    return { d: `M${xa.toFixed(1)},${ya.toFixed(1)}Q${xc.toFixed(1)},${yc.toFixed(1)} ${x.toFixed(1)},${y.toFixed(1)}`, x, y, angle };
  }

  path(edges) {
    return edges.map((edge) => this.link(edge).d).join("");
  }
}

const MOST_DRAWN = 1200;

function topologyCard(group, run) {
  const answer = topologies.get(topologyKey(group));
  if (!answer) return null;
  const [ring, edges] = [new Ring(group.count), list(answer.edges)];
  const workers = run.workers.filter((w) => w.group === group.name);
  const rank = workers.find((w) => w.name === pointedAt)?.rank;
  const [to, from] = [edges.filter((edge) => edge[0] === rank), edges.filter((edge) => edge[1] === rank)];
  const ranks = (some, end) => some.slice(0, 16).map((edge) => edge[end]).sort((a, b) => a - b).join(", ") + (some.length > 16 ? ", ..." : "") || "nobody";
  const isBad = (w) => toneOf(w.state) === "bad";
  const dots = [...workers.filter((w) => !isBad(w) && w.rank % Math.ceil(group.count / MOST_IN_MOSAIC) === 0), ...workers.filter(isBad)];
  const every = Math.ceil(edges.length / MOST_DRAWN);
  answer.path ??= ring.path(edges.filter((edge) => edge[0] % every === 0));
  const notes = [group.topology.name ?? "a function of the script's", `${show.count(edges.length, "link")}${answer.complete ? "" : " or more"}`];
  return card("", h("div.bar", h("h3", group.name), h("span.quiet", notes.join(", "))),
    h("svg.ring", attrs({ viewBox: "-170 -170 340 340", role: "img", "aria-label": `Who sends to whom in ${group.name}` }),
      h("path", attrs({ d: answer.path, "stroke-width": Math.max(0.12, Math.min(1.3, 60 / edges.length)) })),
      h("path.to", attrs({ d: ring.path(to) })), h("path.from", attrs({ d: ring.path(from) })),
      ring.numbered && edges.length <= 128 && edges.map((edge) => ring.link(edge)).map(({ x, y, angle }) => h("polygon", arrowhead(x, y, angle, 8))),
      dots.map((w) => {
        const [x, y] = ring.at(w.rank).map((n) => n.toFixed(1));
        return [h(`circle.${toneOf(w.state)}`, attrs({ cx: x, cy: y, r: Math.max(ring.dot, isBad(w) ? 5 : 0), "data-peer": w.name })),
          ring.numbered && h("text", attrs({ x, y }), w.rank)];
      })),
    h("p.peers", absent(rank)
      ? h("span.quiet", every > 1 && `The links of one rank in ${every} are drawn. `, "Point at a worker to see its peers.")
      : [logLink(pointedAt), " ", badge("sends to", "busy"), ` ${ranks(to, 1)} `, badge("hears from", "warn"), ` ${ranks(from, 0)}`]));
}

function topologyOf(run) {
  return [h("h2", "Topology"), h("div.cards", shownTopologies(run).map((group) => topologyCard(group, run))),
    h("div", moreButton("topologies", withTopology(run).length))];
}
