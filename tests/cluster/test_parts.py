"""The parts of a node that need no etcd: its account of the followers, its links and its log."""

import contextlib
import os
import resource
import socket
import threading

import child_process
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from store_tools import KIB, MIB, PATIENCE, drain

import spillq
from spillq import _core, _open
from spillq._data._errors import DamagedSourceError
from spillq.cluster import _messages as m
from spillq.cluster._in_sync import InSync, Progress
from spillq.cluster._link import Credentials, Link, LinkError, RefusedError
from spillq.cluster._record import TERMS_KEPT, Member, Record, View

DISKS = {"a": 1, "b": 2, "c": 3}
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def view_of(names, revision):
    fixed = {"id": "", "lineage": "", "secret_check": "", "has_tls": False, "replicas": 3}
    in_sync = {name: DISKS[name] for name in names}
    record = Record(**fixed, members=dict.fromkeys(DISKS, Member()), in_sync=in_sync)
    return View(record, revision, True)


def account(names):
    in_sync = InSync(("a", 1), view_of(names, 1), 0, lambda _: None)
    in_sync.followers = {name: Progress(is_linked=False) for name in "bc"}
    return in_sync


def test_a_follower_that_has_gone_is_awaited_until_etcd_has_left_it_out():
    in_sync = account("abc")
    in_sync.advance("b", 2, 100)
    assert (in_sync.propose(), in_sync.replicated) == ({"a": 1, "b": 2}, 0)
    in_sync.observe(view_of("abc", 1))
    assert in_sync.replicated == 0
    in_sync.observe(view_of("ab", 2))
    assert (in_sync.replicated, in_sync.propose()) == (100, None)
    in_sync.followers["b"].is_linked = False
    assert in_sync.propose() is None


def test_one_that_returns_counts_before_it_is_proposed_and_while_that_has_no_answer():
    in_sync = account("ab")
    in_sync.advance("b", 2, 100)
    in_sync.advance("c", 3, 50)
    in_sync.advance("b", 2, 200)
    assert (in_sync.replicated, in_sync.propose()) == (100, None)
    in_sync.advance("c", 3, 150)
    assert (in_sync.replicated, in_sync.propose()) == (150, DISKS)
    in_sync.followers["c"].is_linked = False
    in_sync.observe(view_of("ab", 1))
    assert (in_sync.replicated, in_sync.propose()) == (150, {"a": 1, "b": 2})
    in_sync.observe(view_of("ab", 2))
    assert in_sync.replicated == 200


def test_a_new_disk_does_not_answer_for_the_old_one():
    in_sync = account("ab")
    in_sync.advance("b", 99, 100)
    assert (in_sync.replicated, in_sync.propose()) == (0, {"a": 1, "b": 99})


def test_a_log_from_before_the_terms_that_are_kept_is_too_old():
    record = view_of("ab", 1).record
    for term in range(1, TERMS_KEPT + 3):
        record = Record(
            **{f: getattr(record, f) for f in record.__struct_fields__} | {"term": term}
        )
        record = record.starting_term_at(10 * term)
    assert (record.oldest_epoch, record.term_after(2)) == (2, (3, 30))


# ---- Links ----


@SEEDED
@given(st.binary(max_size=60), st.sampled_from([b"", b"\x82\xa4type\xa5Piece", b"\x91" * 900]))
def test_nonsense_ends_a_link_and_nothing_else(noise, start):
    ours, theirs = socket.socketpair()
    with theirs, Link(ours) as link:
        body = start + noise
        theirs.sendall(len(body).to_bytes(4, "little") + body + noise)
        theirs.shutdown(socket.SHUT_WR)
        with pytest.raises(LinkError):
            link.expect(m.Synced)


@pytest.mark.parametrize("name", ["../spillq.index", "spillq.node", "spillq.index\n"])
def test_a_copy_names_only_the_files_of_a_store(name):
    with Link(socket.socket(fileno=(pair := socket.socketpair())[0].detach())) as ours:
        with Link(pair[1]) as theirs:
            theirs.send(m.FilePart(name, b""))
        with pytest.raises(LinkError, match="makes no sense"):
            ours.receive()


@pytest.mark.parametrize("wrong", [(b"guess", "id", "b"), (b"s", "other", "b"), (b"s", "id", "c")])
def test_a_dialler_has_to_know_the_secret_the_cluster_and_the_node(wrong):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept():
            with pytest.raises(LinkError, match="has not proved"):
                Credentials(b"s", None).accept("id", "b", listener.accept()[0])

        accepting = threading.Thread(target=accept)
        accepting.start()
        with pytest.raises(RefusedError, match="is another"):
            Credentials(wrong[0], None).dial(*wrong[1:], f"127.0.0.1:{listener.getsockname()[1]}")
        accepting.join()


# ---- A leader's store ----


def test_after_a_failed_commit_a_leader_s_waits_still_end_on_time(path):
    def child(path):
        from spillq import _core, _open

        spillq.open(path).close()
        _core.FollowerReplica(str(path), MIB, MIB, 1).close()
        engine = _core.Engine(str(path), **_open.engine_options(), term=9)
        leader, store = _core.LeaderReplica(engine), spillq.Store(engine)
        leader.note(8 * KIB)
        queue = store.declare_queue("q")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * KIB, limits[1]))
        id = queue.enqueue(bytes(10 * KIB))
        try:
            store.sync()
        except spillq.SpillqError as error:
            print(os.strerror(error.__cause__.errno))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        while True:  # until no commit from before is left to fail
            try:
                print(leader.sync(0.2), store.wait_confirmed(id, 0.01))
                break
            except spillq.SpillqError:
                continue
        leader.note(MIB)
        print(store.wait_confirmed(id, PATIENCE))

    assert child_process.run(child, path).splitlines() == ["File too large", "False False", "True"]


# ---- A follower's log ----


def follow(path, disk_id=0):
    return contextlib.closing(_core.FollowerReplica(str(path), MIB, 4 * KIB, disk_id))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The copy that a follower starts from, the pieces that follow, and the bodies in them."""
    path, sent = tmp_path_factory.mktemp("leader"), [bytes([n]) * 700 for n in range(20)]
    spillq.open(path).close()
    with follow(path, 1) as founder:
        root, _, sizes = founder.begin_copy()
        files = {name: (path / name).read_bytes()[:size] for name, size in sizes.items()}
    engine = _core.Engine(str(path), **_open.engine_options(segment_size=4 * KIB), term=9)
    leader, pieces, position = _core.LeaderReplica(engine), [], 0
    leader.note(1 << 40)
    with spillq.Store(engine) as store:
        queue = store.declare_queue("q")
        for body in sent:
            queue.enqueue(body)
        store.sync()
        while position < (end := leader.state().end):
            segment, capacity, data = leader.read(position, min(end, position + 500))
            pieces.append((segment, capacity, position, data))
            position += len(data)
    return root, files, pieces, sent


@contextlib.contextmanager
def new_follower(shipped, tmp_path_factory):
    path = tmp_path_factory.mktemp("follower")
    for name, data in shipped[1].items():
        (path / name).write_bytes(data)
    _core.finish_copy(str(path), shipped[0])
    with follow(path, 2) as replica:
        replica.begin_epoch(9)
        yield path, replica


def resume(replica, pieces):
    end = replica.state().end
    for segment, capacity, position, data in pieces:
        if position + len(data) > end:
            replica.write(segment, capacity, max(position, end), data[max(0, end - position) :])
    replica.sync()


@settings(SEEDED, max_examples=12)
@given(st.data())
def test_damage_on_the_way_is_refused_and_leaves_the_log_whole(shipped, tmp_path_factory, data):
    *_, pieces, sent = shipped
    place = data.draw(st.integers(0, len(pieces) - 1))
    *where, spoilt = pieces[place]
    offset = data.draw(st.integers(0, len(spoilt) - 1))
    spoilt = spoilt[:offset] + bytes([spoilt[offset] ^ 0x10]) + spoilt[offset + 1 :]
    with new_follower(shipped, tmp_path_factory) as (path, replica):
        with pytest.raises(DamagedSourceError):
            resume(replica, [*pieces[:place], (*where, spoilt), *pieces[place + 1 :]])
        assert replica.state().end <= where[2] + offset
        replica.cut(replica.state().end)
        resume(replica, pieces)
    with spillq.open(path) as store:
        assert drain(store.queues["q"]) == sent


@settings(SEEDED, max_examples=12)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), max_size=4))
def test_a_follower_that_stops_anywhere_keeps_what_it_has_synced(shipped, tmp_path_factory, stops):
    *_, pieces, sent = shipped
    with new_follower(shipped, tmp_path_factory) as (path, _):
        synced = 0
    for count, checkpoints in [*sorted(stops), (len(pieces), False)]:
        with follow(path) as replica:
            assert replica.state().end == synced
            if checkpoints:  # as a new time makes it do
                replica.apply(synced, replica.state().now + 5_000_000)
            resume(replica, pieces[:count])
            synced = replica.state().end
    with spillq.open(path) as store:
        assert drain(store.queues["q"]) == sent


def test_a_follower_refuses_what_does_not_fit_its_log(shipped, tmp_path_factory):
    with new_follower(shipped, tmp_path_factory) as (_, replica):
        resume(replica, shipped[2])
        state = replica.state()
        replica.apply(state.end, state.now)
        for call in [
            lambda: replica.write(0, 4096, 0, b"again"),
            lambda: replica.write(state.end, 4, state.end, b"too long"),
            lambda: replica.write(state.end + 1, 4096, state.end, b"x"),
            lambda: replica.cut(state.end - 1),
            lambda: replica.cut(state.end + 1),
            lambda: replica.begin_epoch(9),
        ]:
            with pytest.raises(ValueError, match=r"does not follow|cannot be cut|cannot begin"):
                call()
