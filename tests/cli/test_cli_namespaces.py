"""The commands keep namespaces, and never mix up two queues of one name."""

import pytest
from cli_tools import exported, listed, open_small, report, run, text_of, transfer
from namespace_tools import delete_without_clearing, everything, furnish
from ruled_stores import stop_routing
from store_tools import TO_DEAD, flip_bit, locate

import spillq


def seen_in(path):
    with open_small(path) as store:
        return everything(store)


@pytest.fixture
def tenants(path):
    with open_small(path) as store:
        store.namespace("empty")
        dead = [furnish(store.namespace(name)).queues["dead"] for name in ("a", "", "b")]
        with store.transaction() as transaction:
            transaction.fanout(dead, b"for all")
    return path


@pytest.fixture
def half_deleted(tenants):
    with open_small(tenants) as store:
        delete_without_clearing(store, "a")
    return tenants


def copy(how, source, target):
    return (
        report("repair", source, target)
        if how == "repair"
        else transfer(source, target, "--create")
    )


@pytest.mark.parametrize("how", ["repair", "export"])
def test_a_copy_has_them_all(tenants, new, how):
    assert copy(how, tenants, new)["namespaces"] == 3
    assert seen_in(new) == seen_in(tenants)
    assert list(seen_in(new)) == ["", "empty", "a", "b"]


@pytest.mark.parametrize("how", ["repair", "export"])
def test_a_copy_does_not_bring_back_one_that_was_being_deleted(half_deleted, new, how):
    copy(how, half_deleted, new)
    assert list(seen_in(new)) == ["", "empty", "b"]
    assert seen_in(new) == seen_in(half_deleted)


def test_nor_is_it_listed(half_deleted):
    found = report("verify", half_deleted)
    assert [found[key] for key in ("namespaces", "queues", "exchanges", "bindings")] == [2, 6, 6, 6]
    assert report("info", half_deleted)["namespaces"] == ["empty", "b"]
    assert {each.get("namespace") for each in listed(half_deleted)} == {None, "b"}


def test_an_import_makes_it_anew(half_deleted, new):
    with open_small(new) as store:
        store.namespace("a").declare_queue("jobs").enqueue(b"new")
    transfer(new, half_deleted)
    assert report("verify", half_deleted)["queues"] == 7
    assert [each["body"] for each in listed(half_deleted, "--namespace=a", "--queue=jobs")] == [
        "new"
    ]
    assert seen_in(half_deleted)["a"] == ({"jobs": [b"new"]}, {}, [])


def test_an_import_adds_to_the_queue_of_the_same_namespace(tenants, new):
    with open_small(new) as store:
        store.namespace("b").declare_queue("dead").enqueue(b"more")
        store.namespace("c").declare_queue("jobs", max_length=1)
    expected = seen_in(tenants) | {"c": ({"jobs": []}, {}, [])}
    expected["b"][0]["dead"].append(b"more")
    transfer(new, tenants)
    assert seen_in(tenants) == expected


def test_info_and_dump(tenants):
    found = report("info", tenants)
    assert found["namespaces"] == ["empty", "a", "b"]
    for kind in ("queues", "exchanges", "bindings"):
        assert sorted(each.get("namespace", "") for each in found[kind]) == [""] * 3 + [*"aaabbb"]
    text = run("info", tenants).stdout
    assert "Namespace 'empty': 0 queues" in text
    assert text.split("Namespace 'b': 3 queues")[1].count("to queue 'jobs'") == 1
    for flags, body in (([], "job in "), (["--namespace", "a"], "job in a")):
        assert [each["body"] for each in listed(tenants, "--queue", "jobs", *flags)] == [body]
    assert [each["namespace"] for each in listed(tenants, "--namespace", "b")] == ["b"] * 4
    assert run("dump", tenants).stdout.count("namespace='a'") == 4
    assert 'DECLARE number=1 namespace="empty"' in run("dump", tenants, "--frames").stdout
    assert "with 3 namespaces, 9 exchanges and 9 bindings" in run("verify", tenants).stdout
    for flags in (["--namespace=c"], ["--namespace=empty", "--queue=jobs"]):
        assert "namespace '" in run("dump", tenants, *flags).stderr


def test_damage_names_the_namespace(tenants, new):
    flip_bit(*locate(tenants, b"job in b"))
    assert "of queue 'jobs' in namespace 'b'" in run("verify", tenants).stdout
    found = report("repair", tenants, new, code=1)
    assert [(each["queue"], each["namespace"]) for each in found["findings"]] == [("jobs", "b")]
    assert [(q["name"], q["namespace"]) for q in found["queues"] if q["lost"]] == [("jobs", "b")]


def test_a_lost_index_is_rebuilt_with_its_namespaces(tenants, new):
    before = seen_in(tenants)
    (tenants / "spillq.index").unlink()
    run("repair", tenants, new)
    assert seen_in(new) == before


def test_a_stranded_letter_stays_in_its_namespace(path, new):
    with open_small(path) as store:
        stop_routing(store)
        for name in ("a", "", "b"):
            store.namespace(name).declare_queue("q", max_length=0, **TO_DEAD).enqueue(name.encode())
        spillq._core.declare(store._engine, spillq._routing.records.Stored(), b"undecodable")
    report("repair", path, new, code=1)
    found = {name: queues["lost+found"] for name, (queues, _, _) in seen_in(new).items()}
    assert found == {"": [b""], "a": [b"a"], "b": [b"b"]}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: lines.pop(2), "no earlier \"namespace\" line declares 'a'"),
        (lambda lines: lines.pop(1), "counts 3 namespaces"),
        (lambda lines: lines.insert(2, lines[1]), "namespace 'empty' is declared twice"),
        (lambda lines: lines[1].update(name=""), "a namespace's name"),
        (lambda lines: lines.insert(5, lines[4]), "'jobs' in namespace 'a' is declared twice"),
        (lambda lines: lines[-2]["queues"][0].update(namespace="empty"), "in namespace 'empty'"),
    ],
)
def test_a_bad_export_is_refused(tenants, new, edit, cause):
    lines = exported(tenants)
    edit(lines)
    result = run("import", new, "-", "--create", input=text_of(*lines))
    assert (result.exit_code, new.exists()) == (5, False)
    assert cause in result.stderr


def test_an_export_without_namespaces_does_not_mention_them(path):
    with open_small(path) as store:
        furnish(store)
    assert "namespace" not in run("export", path, "-").stdout


def test_queues_over_their_limit_are_told_apart(path, new):
    with open_small(path) as store:
        for limit, name in enumerate(("", "a"), 1):
            queue = store.namespace(name).declare_queue("q", max_length=limit)
            queue.enqueue(b"")
            queue.fetch()
            queue.enqueue_many([b""] * limit)
    found = transfer(path, new, "--create")
    assert found["over_limit"] == {"q": "max_length=1"}
    assert found["over_limit_by_namespace"] == {"a": {"q": "max_length=2"}}
