// The pages. Each gives its nodes, and a function that brings them up to date.

import { button, bytes, charts, count, duration, html, table, tiles } from "./widgets.js";

const REFRESH_INTERVAL = 2000;
const PAGE_SIZE = 50;
const PEEK = { count: 20, ackmode: "ack_requeue_true", encoding: "auto", truncate: 4096 };

const find = (selector) => document.querySelector(selector);
const path = (...steps) => steps.map(encodeURIComponent).join("/");

function tell(selector, text) {
  Object.assign(find(selector), { textContent: text, hidden: !text });
}

async function api(route, body) {
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Basic ${sessionStorage.login}` },
    credentials: "omit", // or the browser would ask for a password itself
  });
  const answer = await response.json();
  if (response.ok) return answer;
  if (["Login failed", "Not management user"].includes(answer.reason)) logOut();
  throw new Error(answer.reason);
}

const text = (title, cell, sort) => ({ title, cell, sort });
const number = (title, field, format = count) => ({
  title,
  cell: (row) => format(field.split(".").reduce((value, name) => value[name], row)),
  sort: field,
  isNumber: true,
});
const queueLink = ({ vhost, name }) => html("a", { href: `#${path("queue", vhost, name)}` }, name);

const QUEUES = [
  text("Queue", queueLink, "name"),
  text("Virtual host", (row) => row.vhost, "vhost"),
  number("Ready", "messages_ready"),
  number("Unacked", "messages_unacknowledged"),
  number("In/s", "message_stats.publish_details.rate"),
  number("Out/s", "message_stats.ack_details.rate"),
  number("Oldest", "oldest_ready_age", duration),
  number("Consumers", "consumers"),
];
const CONNECTIONS = [
  text("Connection", (row) => row.name, "name"),
  text("Client", (row) => row.user_provided_name ?? row.client_properties.product),
  text("User", (row) => row.user, "user"),
  text("Virtual host", (row) => row.vhost, "vhost"),
  text("State", (row) => row.state, "state"),
  number("Channels", "channels"),
  number("Open for", "connected_at", (since) => duration(Math.max(Date.now() - since, 0) / 1000)),
];
const CONSUMERS = [
  text("Queue", (row) => queueLink(row.queue), "name"),
  text("Tag", (row) => row.consumer_tag, "consumer_tag"),
  text("Channel", (row) => row.channel_details.name),
  text("User", (row) => row.channel_details.user),
  text("State", (row) => row.activity_status),
  number("Prefetch", "prefetch_count"),
];
const NODES = [
  text("Node", (row) => row.name, "name"),
  number("Up for", "uptime", (milliseconds) => duration(milliseconds / 1000)),
  number("Memory", "mem_used", bytes),
  number("Store", "store_size", bytes),
  number("Free disk", "disk_free", bytes),
  number("Open files", "fd_used"),
];
const MESSAGES = [
  text("Exchange", (row) => row.exchange || "(default)"),
  text("Routing key", (row) => row.routing_key),
  text("Properties", (row) => html("pre", {}, JSON.stringify(row.properties, null, 1))),
  text("Body", (row) => html("pre", {},
    row.payload_encoding === "base64" ? `base64: ${row.payload}` : row.payload)),
  number("Size", "payload_bytes", bytes),
];

// The server filters, sorts and pages, so the page holds only one screenful however many there are.
function listing(route, columns, sort = "name", sort_reverse = false) {
  const query = { name: "", page: 1, page_size: PAGE_SIZE, sort, sort_reverse };
  const [rows, pager] = [html("div"), html("span", { class: "row" })];
  const change = (changes) => {
    Object.assign(query, { page: 1 }, changes);
    refresh();
  };
  const filter = html("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    oninput: () => change({ name: filter.value }),
  });
  const heading = ({ title, sort, isNumber }) => {
    const arrow = sort !== query.sort ? "" : query.sort_reverse ? " ↓" : " ↑";
    const sort_reverse = arrow ? !query.sort_reverse : Boolean(isNumber);
    return sort ? button(title + arrow, () => change({ sort, sort_reverse })) : title;
  };
  async function update() {
    const found = await api(`${route}?${new URLSearchParams(query)}`).catch((error) => {
      if (error.message === "page_out_of_range") change({});
      else throw error;
    });
    if (!found) return;
    const { page, page_count: pages } = found;
    rows.replaceChildren(table(columns, found.items, heading));
    pager.replaceChildren(
      button("Previous", () => change({ page: page - 1 }), page === 1),
      button("Next", () => change({ page: page + 1 }), page >= pages),
      html("span", { class: "faint" },
        `Page ${page} of ${count(pages || 1)}, ${count(found.filtered_count)} in all`));
  }
  return { nodes: [html("div", { class: "row" }, filter, pager), rows], update };
}

function queuesPage() {
  const [summary, list] = [html("div"), listing("queues", QUEUES, "messages_ready", true)];
  async function update({ queue_totals: messages, object_totals: objects }) {
    const [history] = await Promise.all([api("history"), list.update()]);
    summary.replaceChildren(
      tiles({
        Ready: count(messages.messages_ready),
        Unacked: count(messages.messages_unacknowledged),
        Queues: count(objects.queues),
        Consumers: count(objects.consumers),
        Connections: count(objects.connections),
      }),
      charts(history));
  }
  return { nodes: [summary, ...list.nodes], update };
}

function stagesOf({ stages, memory }) {
  const order = ["q4", "q3", "delta", "q2", "q1"];
  const counts = stages ? order.map((stage) => [stage, count(stages[stage])]) : [];
  return tiles({ "In RAM": bytes(memory), ...Object.fromEntries(counts) });
}

function queuePage(vhost, name) {
  const route = path("queues", vhost, name);
  const [summary, messages, outcome] = [html("div"), html("div"), html("span", { role: "status" })];
  const action = (label, work) => button(label, async () => {
    outcome.textContent = await work().catch((error) => error.message);
    refresh();
  });
  async function peek() {
    const found = await api(`${route}/get`, PEEK);
    messages.replaceChildren(table(MESSAGES, found));
    return `The first ${found.length}, each cut at ${bytes(PEEK.truncate)}. They stay as they are.`;
  }
  async function sendBack() {
    if (!confirm(`Move the dead letters in ${name} to the queues where they died?`)) return "";
    const { moved, skipped } = await api(`${route}/send-back`, {});
    messages.replaceChildren();
    return `Sent back ${count(moved)}, and skipped ${count(skipped)}.`;
  }
  async function update() {
    const [queue, history] = await Promise.all([api(route), api(`${route}/history`)]);
    const settings = Object.entries({ vhost, type: queue.type, durable: queue.durable,
      ...(queue.policy && { policy: queue.policy }), ...queue.arguments });
    summary.replaceChildren(
      html("p", { class: "faint" }, settings.map((pair) => pair.join(": ")).join(" · ")),
      tiles({
        Ready: count(queue.messages_ready),
        Unacked: count(queue.messages_unacknowledged),
        Delayed: count(queue.messages_delayed),
        "Oldest ready": duration(queue.oldest_ready_age),
        "Oldest unacked": duration(queue.oldest_unacked_age),
      }),
      charts(history),
      html("h2", {}, queue.stages ? "Paging stages, from head to tail" : "Paging"),
      stagesOf(queue),
      html("h2", {}, `Consumers: ${count(queue.consumers)}`),
      table(CONSUMERS.slice(1), queue.consumer_details.slice(0, PAGE_SIZE)));
  }
  const actions = html("div", { class: "row" },
    action("Peek", peek), action("Send dead letters back", sendBack), outcome);
  return { nodes: [html("h1", {}, name), summary, html("h2", {}, "Messages"), actions, messages], update };
}

function nodesPage() {
  const own = listing("nodes", NODES), members = html("div", {});
  async function update(overview) {
    await own.update(overview);
    const { cluster } = overview;
    if (!cluster) return;
    const role = ({ name }) =>
      name === cluster.leader ? "Leader" : cluster.in_sync.includes(name) ? "In sync" : "Not in sync";
    members.replaceChildren(html("h2", {}, `Cluster, in term ${cluster.term}`), table([
      text("Member", (row) => row.name),
      text("State", role),
      text("Address", (row) => row.address ?? "–"),
      number("Lag", "lag", (lag) => (lag === null ? "–" : bytes(lag))),
    ], cluster.nodes));
  }
  return { nodes: [...own.nodes, members], update };
}

const PAGES = new Map([
  ["queues", queuesPage],
  ["queue", queuePage],
  ["connections", () => listing("connections", CONNECTIONS)],
  ["consumers", () => listing("consumers", CONSUMERS)],
  ["nodes", nodesPage],
]);

let page = null;
let timer, isRefreshing, isDueAgain;

// One at a time, so that a slow answer never overwrites a newer one.
async function refresh() {
  isDueAgain = isRefreshing;
  if (isRefreshing || !page) return;
  clearTimeout(timer);
  isRefreshing = true;
  try {
    if (!document.hidden) {
      const overview = await api("overview");
      const alarms = overview.alarms.join(" and ");
      tell("#alarms", alarms && `Publishers are blocked: ${alarms}.`);
      await page?.update(overview);
      tell("#trouble", "");
    }
  } catch (error) {
    tell("#trouble", error.message);
  }
  isRefreshing = false;
  timer = setTimeout(refresh, isDueAgain ? 0 : REFRESH_INTERVAL);
}

function show() {
  const isLoggedIn = Boolean(sessionStorage.login);
  const [name, ...steps] = (location.hash.slice(1) || "queues").split("/");
  page = isLoggedIn ? (PAGES.get(name) ?? queuesPage)(...steps.map(decodeURIComponent)) : null;
  find("#login").hidden = isLoggedIn;
  find("nav").hidden = !isLoggedIn;
  find("main").replaceChildren(...(page?.nodes ?? []));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  refresh();
}

function logOut() {
  sessionStorage.removeItem("login");
  tell("#alarms", "");
  show();
}

find("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  const { user, password } = event.target.elements;
  const encoded = new TextEncoder().encode(`${user.value}:${password.value}`);
  sessionStorage.login = btoa(String.fromCodePoint(...encoded));
  password.value = "";
  show();
});
find("#log-out").addEventListener("click", logOut);
addEventListener("hashchange", show);
show();
