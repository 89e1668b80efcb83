"""Random damage to each kind of file: verify notices, and repair accounts for every message."""

import json
import math
import os
import random
import re
import shutil
from collections import Counter

import pytest
from cli_stores import build_and_kill, embedded_phases, ruled_phases, three_phases
from cli_tools import PAGE, Index, contents, exported, fingerprint, listed, report, run

ROUNDS = int(os.environ.get("SPILLQ_DAMAGE_ROUNDS", "6"))
UNDERCOUNTED = ("delivery_count", "due_at", "dying")
GUESSED = ("priority", "enqueued_at", "expires_at", "history", "due_at", "dying", "key_digest")


def as_dumped(path):
    """Like `contents`, but with delayed and dying messages, which an open hides or moves."""
    found = {queue["name"]: (queue["options"], []) for queue in report("info", path)["queues"]}
    messages = [each for each in listed(path) if "table" not in each]
    for message in sorted(messages, key=lambda message: message["id"]):
        body = message.pop("body", None) or message.pop("body_base64")
        found[message.pop("queue")][1].append((message["id"], message | {"body": body}))
    return found


def routing_of(path):
    found = report("info", path)
    return {json.dumps(each) for each in found["exchanges"] + found["bindings"]}


@pytest.fixture(
    scope="module",
    params=[
        *("closed", "killed", "killed with a ring", "ruled, closed", "ruled, killed"),
        *("embedded, closed", "embedded, killed"),
    ],
)
def original(request, tmp_path_factory):
    base = tmp_path_factory.mktemp("original")
    path = base / "store"
    recipes = {"ruled": (ruled_phases, as_dumped), "embedded": (embedded_phases, as_dumped)}
    recipe, look = recipes.get(request.param.partition(",")[0], (three_phases, contents))
    if "closed" in request.param:
        recipe(path, False).close()
    else:
        build_and_kill(recipe, path, ring="ring" in request.param)
    shutil.copytree(path, base / "copy")
    return path, look, look(base / "copy"), used_bytes(path)


def used_bytes(path):
    """For each kind of file, the spans that a checksum covers."""
    index, ends = Index(path), {}
    for frame in listed(path, "--frames"):
        ends[frame["file"]] = frame["offset"] + frame["size"]
    return {
        "root": [("spillq.root", 0, 2 * PAGE)],
        "index": [
            ("spillq.index", page * PAGE, (page + 1) * PAGE)
            for page in [*index.pages, index.map_page]
        ],
        "segment": [(file, 0, end) for file, end in ends.items()],
    }


def damage(rng, path, spans):
    name, start, end = rng.choice(spans)
    file, at = path / name, rng.randrange(start, end)
    how = rng.choice(["flip", "flip", "overwrite", "overwrite", "cut", "delete"])
    data = bytearray(file.read_bytes() if file.exists() else b"")
    if how == "delete" or at >= len(data):
        file.unlink(missing_ok=True)
        return name
    if how == "cut":  # what is cut off reads as zeros, so take at least one other byte
        del data[
            min(at, len(data[:end].rstrip(b"\0")) - 1, start + 100 if "root" in name else at) :
        ]
    else:
        for i in range(at, min(len(data), at + (1 if how == "flip" else rng.randrange(2, 3000)))):
            data[i] ^= 1 << rng.randrange(8)
    file.write_bytes(data)
    return name


def spans_id(entry, id):
    return entry is not None and (entry["first_id"] or 2**63) <= id <= (entry["last_id"] or 2**63)


def explains_loss(finding, names, id):
    if finding["kind"] == "messages":
        ours = "queue" in finding and finding["queue"] in (*names, None)
        return ours and (finding["first_id"] is None or spans_id(finding, id))
    return finding["kind"] == "history" and spans_id(finding, id)


def most_lost(finding):
    """The bound of a finding that names no ids."""
    bound = re.search(r"up to (\d+)", finding["what"])
    return finding["count"] or (int(bound[1]) if bound else math.inf)


def check_unnamed_losses_are_counted(lost, names, findings):
    exact = [finding for finding in findings if finding["first_id"]]
    vague = [f for f in findings if not f["first_id"] and explains_loss(f, names, 0)]
    unnamed = [id for id in lost if not any(explains_loss(f, names, id) for f in exact)]
    assert len(unnamed) <= sum(map(most_lost, vague)), (names, unnamed)


def check_saved(expected, actual, account, id):
    excused = set()
    if spans_id(account.get("undercounted"), id):
        excused.update(UNDERCOUNTED)
        if "key_digest" not in expected:  # the lost frame had ended the key, or taken it over
            excused.add("key_digest")
    if spans_id(account.get("key_lost"), id):
        excused.add("key_digest")
    if spans_id(account.get("key_guessed"), id) and "key_digest" not in expected:
        excused.add("key_digest")
    if spans_id(account.get("guessed"), id):
        excused.update(GUESSED)
    if spans_id(account.get("history_lost"), id):
        excused.add("history")
    for fact in (expected.keys() | actual.keys()) - excused:
        assert actual.get(fact) == expected.get(fact), (account["name"], id, fact)


def check_accounts(before, after, report):
    accounts = {queue["name"]: queue for queue in report["queues"]}
    assert {name: len(found) for name, (_, found) in after.items()} == {
        name: account["saved"] for name, account in accounts.items()
    }
    nameless = [name for name, account in accounts.items() if account["name_lost"]]
    orphans = {facts["body"] for _, facts in after.get("lost+found", (None, []))[1]}
    for name, (options, messages) in before.items():
        homes = [*nameless, name] if name in after else nameless
        if name in after and not accounts[name]["name_unchecked"]:
            assert after[name][0] == options
        saved = {id: (facts, home) for home in homes for id, facts in after[home][1]}
        lost = []
        for id, facts in messages:
            if id in saved and saved[id][1] == name:
                check_saved(facts, saved[id][0], accounts[name], id)
            elif id in saved:
                assert saved[id][0]["body"] == facts["body"]
            elif facts["body"] not in orphans:
                assert any(explains_loss(f, homes, id) for f in report["findings"]), (name, id)
                lost.append(id)
        check_unnamed_losses_are_counted(lost, homes, report["findings"])
    for name in after.keys() - nameless:
        known = {id for id, _ in before.get(name, (None, []))[1]}
        ids = [id for id, _ in after[name][1]]
        assert ids == sorted(ids)
        warnings = [accounts[name].get(caveat) for caveat in ("doubtful", "guessed")]
        for id in set(ids) - known:
            assert any(spans_id(warning, id) for warning in warnings), (name, id)


def check_routing(before, after, report):
    kinds = {finding["kind"] for finding in report["findings"]}
    renamed = any(queue["name_lost"] or queue["name_unchecked"] for queue in report["queues"])
    unsure = {json.dumps(e.get("exchange") or e["binding"]) for e in report["unsure_routing"]}
    assert before <= after or kinds & {"declarations", "history"} or renamed
    assert after <= before | unsure or renamed


def deaths_in(path):
    """The queue and the id of each dying message, in the order in which they are to leave."""
    places = [
        (place["death_order"], line["id"], place["name"])
        for line in exported(path)
        if line["type"] == "message"
        for place in line["queues"]
        if "dying" in place
    ]
    return [(name, id) for _, id, name in sorted(places)]


def check_deaths(before, after, report):
    unsure = {queue["name"]: queue.get("order_lost") for queue in report["queues"]}
    sure = {(name, id) for name, id in {*before} & {*after} if not spans_id(unsure[name], id)}
    assert [each for each in after if each in sure] == [each for each in before if each in sure]


def check_named_losses_are_real(after, report):
    for finding in report["findings"]:
        if finding["kind"] == "messages" and finding["first_id"] and "queue" in finding:
            assert not any(spans_id(finding, id) for id, _ in after[finding["queue"]][1])


def rows_and_windows(path):
    rows = {(row.pop("table"), row.pop("key")): row for row in listed(path) if "table" in row}
    windows = {(w["queue"], w["key_digest"]): w["until"] for w in listed(path, "--windows")}
    return rows, windows


def value_of(row):
    return row.get("value") or row["value_base64"]


def check_rows(before, after, report):
    accounts = {table["name"]: table for table in report.get("tables", [])}
    assert +Counter({name: each["saved"] for name, each in accounts.items()}) == Counter(
        table for table, _ in after
    )
    findings = [each for each in report["findings"] if each["kind"] in ("messages", "history")]
    named = {(each.get("table"), each["key"]) for each in findings if "key" in each}
    nameless = any(each["name_lost"] for each in [*report["queues"], *accounts.values()])
    for (table, key), row in before.items():
        if (table, key) in after and value_of(after[table, key]) == value_of(row):
            assert after[table, key] == row or "guessed" in accounts[table]
        elif (table, key) not in named and not nameless:
            assert any(
                "key" not in each and each.get("table", each.get("queue")) in (table, None)
                for each in findings
            ), (table, key)
    for (table, key), row in after.items():
        if (table, key) not in before or value_of(before[table, key]) != value_of(row):
            assert "doubtful" in accounts[table] or accounts[table]["name_lost"], (table, key)


def check_windows(before, after, report):
    kinds = {finding["kind"] for finding in report["findings"]}
    nameless = {queue["name"] for queue in report["queues"] if queue["name_lost"]}
    assert len(after) == report.get("saved_windows", 0)
    assert {each for each in after.items() if each[0][0] not in nameless} <= before.items()
    assert {key for _, key in after} == {key for _, key in before} or kinds & {"windows", "history"}
    assert after == before or nameless or kinds & {"windows", "history"}


@pytest.mark.parametrize("kinds", ["root", "index", "segment", "index segment", "root segment"])
def test_random_damage_is_noticed_and_accounted_for(original, kinds, tmp_path):
    path, look, before, spans = original
    routing, deaths = routing_of(path), deaths_in(path)
    rows, windows = rows_and_windows(path)
    for seed in range(ROUNDS):
        print(f"seed {seed}")
        rng, broken, new = random.Random(f"{kinds}{seed}"), tmp_path / "broken", tmp_path / "new"
        shutil.copytree(path, broken)
        files = [damage(rng, broken, spans[kind]) for kind in kinds.split()]
        unchanged = fingerprint(broken)

        verdict = run("verify", broken, "--json")
        assert verdict.exit_code in (1, 3), verdict.output
        assert files[0] in verdict.stdout
        assert run("dump", broken, "--frames").exit_code in (0, 1, 3)
        result = run("repair", broken, new, "--json")
        assert fingerprint(broken) == unchanged
        assert run("verify", new).exit_code == 0

        report, after = json.loads(result.stdout), look(new)
        assert result.exit_code == (0 if report["complete"] else 1)
        check_accounts(before, after, report)
        check_named_losses_are_real(after, report)
        check_routing(routing, routing_of(new), report)
        check_deaths(deaths, deaths_in(new), report)
        saved_rows, saved_windows = rows_and_windows(new)
        check_rows(rows, saved_rows, report)
        check_windows(windows, saved_windows, report)
        if report["complete"]:
            assert (saved_rows, saved_windows) == (rows, windows)
            assert routing_of(new) == routing
            assert after == before
        if verdict.exit_code == 3:
            assert report["complete"]
            assert look(broken) == before
        shutil.rmtree(broken)
        shutil.rmtree(new)


def test_damage_to_the_ring_or_a_spare_loses_nothing_confirmed(original, tmp_path):
    path, look, before, _ = original
    files = [path / "spillq.ring", *path.glob("spillq.spare.*")]
    spans = [(file.name, 0, end) for file in files for end in (40, file.stat().st_size)]
    for seed in range(ROUNDS):
        broken, new = shutil.copytree(path, tmp_path / f"broken{seed}"), tmp_path / f"new{seed}"
        damage(random.Random(seed), broken, spans)
        findings = json.loads(run("repair", broken, new, "--json").stdout)["findings"]
        assert {finding["file"] for finding in findings} <= {"spillq.ring"}
        assert look(new) == before
