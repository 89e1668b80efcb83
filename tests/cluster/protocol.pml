/* The cluster's protocol, with three nodes. test_model.py checks it exhaustively, and checks that it
 * fails without each rule that is named in an #ifndef.
 *
 * A log is a sequence of messages, each of which is the term that wrote it. Nothing here has a clock,
 * so any node may stand at any time, and a leader goes on until it chooses to look. A link is a step
 * between two nodes that may never happen. A write to etcd is sent in one step, and may arrive in
 * any later one, or never. */
#define NODES 3
#define MESSAGES 2
#ifndef TERMS
#define TERMS 2
#endif
#define ALL 7
#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) >> (n)) & 1)
#define SIZE(set) (HAS(set, 0) + HAS(set, 1) + HAS(set, 2))
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define AT(n, i) log[(n) * MESSAGES + (i)]
#define ACKED(l, n) acked[(l) * NODES + (n)]
#define UNRECORDED 9

mtype = { FOLLOWS, GATHERS, LEADS, NONE, WIPED, ROLLED_BACK };

/* etcd */
byte term, in_sync = ALL, same_disk = ALL, start[TERMS + 1] = UNRECORDED;

/* Each node's disk. `end` has been synced, and `heard` is the highest term that it knows of. */
byte log[NODES * MESSAGES], end[NODES], epoch[NODES], heard[NODES], applied[NODES];

/* Each leader's memory. `is_current` stands for its revision being etcd's. */
mtype role[NODES] = FOLLOWS;
byte leads_in[NODES], seen[NODES], joining[NODES], sent[NODES], linked[NODES];
byte acked[NODES * NODES], replicated[NODES];
bool is_current[NODES];

/* What the clients have been told, and the one disk that may be lost. */
byte confirmed, promised[MESSAGES];
mtype fault = NONE;

/* The node has not caught up with a leader since it started. Only a rollback makes that matter. */
bool is_unproven[NODES];
byte must_reach[NODES];

hidden byte i, node, least, next_start, next_term;

inline has_all_that_is_confirmed(n) {
    assert(end[n] >= confirmed);
    for (i : 0 .. MESSAGES - 1) { assert(i >= confirmed || AT(n, i) == promised[i]) }; skip;
}

/* Confirms the leader's log up to there, or shows it to a consumer. */
inline promise(l, position) {
    for (i : 0 .. MESSAGES - 1) {
        assert(i >= confirmed || i >= position || promised[i] == AT(l, i));
        promised[i] = (i < position -> AT(l, i) : promised[i])
    };
    confirmed = (position > confirmed -> position : confirmed);
    for (node : 0 .. NODES - 1) {
        if
        :: fault != ROLLED_BACK && HAS(in_sync & same_disk, node) -> has_all_that_is_confirmed(node)
        :: else
        fi
    }; skip
}

inline cut(n, position) {
    for (i : 0 .. MESSAGES - 1) { AT(n, i) = (i < position -> AT(n, i) : 0) }; skip;
    end[n] = position
}

inline step_down(n) {
    role[n] = FOLLOWS;
    leads_in[n] = 0; seen[n] = 0; joining[n] = 0; sent[n] = 0; linked[n] = 0; replicated[n] = 0;
    is_current[n] = false;
    for (i : 0 .. NODES - 1) { ACKED(n, i) = 0 }; skip;
}

inline change_record() {
    for (i : 0 .. NODES - 1) { is_current[i] = false }; skip;
}

inline find_term_after(e) {
    next_start = UNRECORDED;
    for (i : 1 .. TERMS) {
        if
        :: next_start == UNRECORDED && i > e && start[i] != UNRECORDED -> next_start = start[i]; next_term = i
        :: else
        fi
    }
}

#ifndef ANYONE_MAY_LEAD
#define IN_THE_SET(n) HAS(in_sync, n)
#else
#define IN_THE_SET(n) true
#endif

#ifndef ANY_DISK_MAY_LEAD
#define SAME_DISK(n) HAS(same_disk, n)
#else
#define SAME_DISK(n) true
#endif

#ifndef OLD_TERMS_ARE_HEARD
#define MAY_FOLLOW(f, l) (role[l] != FOLLOWS && role[f] == FOLLOWS && leads_in[l] >= heard[f])
#else
#define MAY_FOLLOW(f, l) (role[l] != FOLLOWS && role[f] != LEADS && f != l)
#endif

#ifndef ONLY_THE_TERM_IS_COMPARED
#define COMPARES(l) is_current[l]
#else
#define COMPARES(l) (leads_in[l] == term)
#endif

#ifndef THE_SET_MAY_BE_SMALL
#define IS_ENOUGH(set) (SIZE(set) >= 2)
#else
#define IS_ENOUGH(set) true
#endif

/* The leader's copy of the set has the old disk of a node that has since lost it. */
#define COUNTS(l, n) (n == l || (HAS(linked[l], n) && (HAS(same_disk, n) || !HAS(seen[l], n))))
#define KEEPS_UP(l, n) (n == l || (HAS(linked[l], n) && ACKED(l, n) >= replicated[l] && WAITS_FOR(l, n)))
#define LEVEL(l, n) (n == l || (HAS(linked[l], n) && ACKED(l, n) == end[l]))
#define EACH(set, test, l) ((!HAS(set, 0) || test(l, 0)) && (!HAS(set, 1) || test(l, 1)) && (!HAS(set, 2) || test(l, 2)))

#ifndef JOINS_BEFORE_IT_COUNTS
#define WAITS_FOR(l, n) HAS(seen[l] | joining[l], n)
#else
#define WAITS_FOR(l, n) HAS(linked[l], n)
#endif

/* A sent write is a bit for its set, among those of `sent`. */
#define SENT_SETS(l) ((HAS(sent[l], 3) -> 3 : 0) | (HAS(sent[l], 5) -> 5 : 0) | (HAS(sent[l], 6) -> 6 : 0) | (HAS(sent[l], 7) -> 7 : 0))

#if defined(SHRINKS_BEFORE_ETCD)
#define AWAITED(l) ((sent[l] != 0 -> SENT_SETS(l) : seen[l]) | joining[l])
#elif defined(FORGETS_UNANSWERED_WRITES)
#define AWAITED(l) (seen[l] | joining[l])
#elif defined(JOINS_BEFORE_IT_COUNTS)
#define AWAITED(l) seen[l]
#else
#define AWAITED(l) (seen[l] | joining[l] | SENT_SETS(l))
#endif

inline stand(n) {
    term++; change_record();
    heard[n] = term; role[n] = GATHERS; leads_in[n] = term; is_current[n] = true;
#ifdef DROPS_WHAT_IT_HAS_NOT_APPLIED
    cut(n, applied[n]);
#endif
    has_all_that_is_confirmed(n)
}

inline begin_term(l, set) {
    change_record();
    in_sync = set; same_disk = same_disk | set; start[term] = end[l];
    role[l] = LEADS; epoch[l] = term; applied[l] = end[l]; replicated[l] = end[l];
    seen[l] = set; is_current[l] = true;
    promise(l, end[l])
}

inline link(l, f) {
    heard[f] = (leads_in[l] > heard[f] -> leads_in[l] : heard[f]);
    find_term_after(epoch[f]);
#ifndef KEEPS_ITS_TAIL
    least = MIN(end[f], MIN(next_start, end[l]));
#else
    least = MIN(end[f], end[l]);
#endif
    assert(least >= applied[f]);
    cut(f, least);
#ifndef ANY_LINK_PROVES_A_DISK
    must_reach[f] = (is_unproven[f] -> end[l] : 0);
#endif
    linked[l] = linked[l] | BIT(f); ACKED(l, f) = end[f]
}

inline ship(l, f) {
    find_term_after(epoch[f]);
    if
    :: next_start == end[f] && next_term <= leads_in[l] -> epoch[f] = next_term; applied[f] = end[f]
    :: else ->
        if
        :: end[f] < end[l] -> AT(f, end[f]) = AT(l, end[f]); end[f]++
        :: else
        fi
    fi;
    ACKED(l, f) = end[f];
    is_unproven[f] = is_unproven[f] && end[f] < must_reach[f];
    must_reach[f] = (is_unproven[f] -> must_reach[f] : 0);
#ifndef APPLIES_WHAT_IS_NOT_CONFIRMED
    applied[f] = (MIN(applied[l], end[f]) > applied[f] -> MIN(applied[l], end[f]) : applied[f]);
#else
    applied[f] = end[f];
#endif
    joining[l] = joining[l] | (role[l] == LEADS -> BIT(f) & ~seen[l] : 0)
}

inline confirm(l) {
    least = end[l];
#ifndef CONFIRMS_EARLY
    for (i : 0 .. NODES - 1) {
        least = (i == l || !HAS(AWAITED(l), i) -> least : (COUNTS(l, i) -> MIN(least, ACKED(l, i)) : 0))
    }
#endif
    if
    :: least > replicated[l] ->
        replicated[l] = least; applied[l] = least;
        promise(l, least)
    :: else
    fi
}

#define PEER(l, f) \
    :: d_step { MAY_FOLLOW(f, l) && !HAS(linked[l], f) -> link(l, f) } \
    :: d_step { MAY_FOLLOW(f, l) && HAS(linked[l], f) -> ship(l, f) } \
    :: d_step { HAS(joining[l], f) -> joining[l] = joining[l] & ~BIT(f) }

#define SET(l, set) \
    :: d_step { role[l] == GATHERS && is_current[l] && HAS(set, l) && IS_ENOUGH(set) && GATHERED(l, set) -> begin_term(l, set) } \
    :: d_step { role[l] == LEADS && HAS(set, l) && IS_ENOUGH(set) && set != seen[l] && !HAS(sent[l], set) && EACH(set, KEEPS_UP, l) -> sent[l] = sent[l] | BIT(set) } \
    :: d_step { HAS(sent[l], set) && COMPARES(l) -> change_record(); in_sync = set }

#ifndef SERVES_BEFORE_IT_SYNCS
#define GATHERED(l, set) EACH(set, LEVEL, l)
#else
#define GATHERED(l, set) true
#endif

inline read_etcd(l) {
    seen[l] = in_sync; joining[l] = joining[l] & ~in_sync;
#ifndef ONLY_THE_TERM_IS_COMPARED
    sent[l] = 0;
#else
    joining[l] = 0; stale[l] = stale[l] | sent[l]; sent[l] = 0;
#endif
    is_current[l] = true
}

#ifdef ONLY_THE_TERM_IS_COMPARED
byte stale[NODES];
#define LATE(l, set) :: d_step { HAS(stale[l], set) && COMPARES(l) -> change_record(); in_sync = set }
#else
#define LATE(l, set)
#endif

inline lose_log(n) {
    step_down(n); cut(n, 0); epoch[n] = 0; applied[n] = 0; heard[n] = term;
    for (i : 0 .. NODES - 1) { linked[i] = linked[i] & ~BIT(n) };
    /* The promise: some other node has it all, and can be elected. */
    assert(confirmed == 0 || (in_sync & ~BIT(n)) != 0)
}

/* A disk that is rolled back keeps its id. That is the one fault allowed, so the others answer.
 * They may have started again, and forgotten how much they have applied. */
#ifndef ASKS_NOBODY
#define IS_AHEAD(f, n) (HAS(in_sync, f) && end[f] > end[n] && epoch[f] >= epoch[n])
#define MAY_STAND(n, f, g) (!is_unproven[n] || !(IS_AHEAD(f, n) || IS_AHEAD(g, n)))
#else
#define MAY_STAND(n, f, g) true
#endif

/* The nodes are alike, so the first leader may as well be node 0. */
#define NODE(n, f, g) \
    :: d_step { term < TERMS && (term > 0 || n == 0) && role[n] == FOLLOWS && IN_THE_SET(n) && SAME_DISK(n) && MAY_STAND(n, f, g) -> stand(n) } \
    :: d_step { role[n] == LEADS && end[n] < MESSAGES -> AT(n, end[n]) = leads_in[n]; end[n]++ } \
    :: d_step { role[n] == LEADS && end[n] > replicated[n] -> confirm(n) } \
    :: d_step { role[n] == LEADS && leads_in[n] == term && !is_current[n] -> read_etcd(n) } \
    :: d_step { role[n] != FOLLOWS -> step_down(n) } \
    :: d_step { fault == NONE -> fault = WIPED; same_disk = same_disk & ~BIT(n); lose_log(n) } \
    :: d_step { fault == NONE -> fault = ROLLED_BACK; is_unproven[n] = true; lose_log(n) } \
    PEER(n, f) PEER(n, g) \
    SET(n, BIT(n)) SET(n, (BIT(n) | BIT(f))) SET(n, (BIT(n) | BIT(g))) SET(n, ALL) \
    LATE(n, (BIT(n) | BIT(f))) LATE(n, (BIT(n) | BIT(g))) LATE(n, ALL)

active proctype cluster() {
end_anywhere:
    do
    NODE(0, 1, 2)
    NODE(1, 0, 2)
    NODE(2, 0, 1)
    od
}
