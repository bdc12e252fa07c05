import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from legion_core.ledger.ledger import ROWS_A_STATEMENT, Ledger
from legion_core.ledger.reader import Reader, reading
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Logged, MessageEnd, Notice, Removed, Spent
from legion_core.protocol.messages import Text, UserMessage, text_of
from legion_core.protocol.records import Question


def question(key, title="?"):
    return Question(key=key, node=0, title=title)


@pytest.fixture
async def ledger(tmp_path):
    ledger = Ledger(tmp_path / "a b?#é.db")
    await ledger.connected()
    yield ledger
    await ledger.close()


async def test_an_event_is_published_only_once_it_is_on_disk(ledger):
    on_disk = []

    def check(events):
        with reading(ledger.path) as reader:
            on_disk.append(([type(event) for event in events], len(reader.messages(0)), reader.records(Question)))

    ledger.subscribers.append(check)
    ledger.append(0, UserMessage([Text("hello")]))
    ledger.emit(Notice("after it"))
    ledger.save(question(1))
    assert not on_disk
    await ledger.flush()
    assert on_disk == [([Question, MessageEnd, Notice], 1, [question(1)])]


async def test_what_is_published_does_not_change_with_the_record(ledger):
    heard, record = [], question(1, "before")
    ledger.subscribers.append(heard.extend)
    ledger.save(record)
    await ledger.flush()
    record.title = "after"
    ledger.drop(record)
    await ledger.flush()
    assert heard == [question(1, "before"), Removed("question", 1)]
    assert await ledger.read(lambda reader: reader.records(Question)) == []


async def test_a_reader_never_sees_half_of_a_large_transaction(ledger):
    size, seen = 3 * ROWS_A_STATEMENT + 7, set()
    for number in range(size):
        ledger.append(0, UserMessage([Text(str(number))]))
    flushed = asyncio.create_task(ledger.flush())
    while not flushed.done():
        with reading(ledger.path) as reader:
            seen.add(len(reader.messages(0)))
        await asyncio.sleep(0)
    stored = await ledger.read(lambda reader: reader.messages(0))
    assert seen <= {0, size}
    assert [text_of(message) for message in stored] == list(map(str, range(size)))


async def test_a_snapshot_and_the_events_after_it_miss_and_double_nothing(ledger):
    async def chatter():
        for number in range(200):
            ledger.log(Logged(number, 0, "mail", str(number)))
            await asyncio.sleep(0)

    writing, later = asyncio.create_task(chatter()), []
    await asyncio.sleep(0)
    snapshot = await ledger.snapshot()
    ledger.subscribers.append(later.extend)
    await writing
    await ledger.flush()
    assert [entry.at for entry in snapshot.history + later] == list(range(200))


async def test_work_waits_through_a_full_disk_and_then_goes_on(ledger, monkeypatch):
    monkeypatch.setattr("legion_core.ledger.ledger.RETRY_SECONDS", 0.01)
    heard = asyncio.Queue()
    ledger.subscribers.append(lambda events: [heard.put_nowait(event) for event in events])
    await ledger._db.execute("PRAGMA max_page_count = 1")  # SQLite's own way to be out of room
    ledger.append(0, UserMessage([Text("x" * 100_000)]))
    flushed = asyncio.create_task(ledger.flush())
    complaint = await heard.get()
    assert (complaint.level, "disk is full" in complaint.text, flushed.done()) == ("error", True, False)
    await ledger._db.execute("PRAGMA max_page_count = 100000")
    await flushed
    assert "again" in (await heard.get()).text
    assert len(await ledger.read(lambda reader: reader.messages(0))) == 1


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def make_foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA application_id = 7")


def garble(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * 4096 + data[8192:])


@pytest.mark.parametrize(
    "harm,words",
    [
        (make_newer, "version 99"),
        (make_foreign, "not Legion's"),
        (garble, "cannot be read"),
        (lambda path: path.write_text("not a database, but long enough to be taken for one" * 9), "cannot be read"),
    ],
)
async def test_a_damaged_or_newer_ledger_is_refused_untouched(ledger, harm, words):
    ledger.save(question(1))
    await ledger.close()
    harm(ledger.path)
    before = ledger.path.read_bytes()
    with pytest.raises(BadSetup, match=words):
        Ledger(ledger.path)
    assert ledger.path.read_bytes() == before


async def test_closing_checkpoints_the_wal(ledger):
    ledger.save(question(1))
    await ledger.close()
    assert [path.name for path in ledger.path.parent.iterdir()] == [ledger.path.name]
    again = Ledger(ledger.path)
    assert again.load(Question) == [question(1)]
    await again.close()


async def test_a_long_sessions_older_replies_are_added_up_and_no_token_is_lost(ledger, monkeypatch):
    monkeypatch.setattr("legion_core.ledger.reader.REPLIES_SENT", 10)
    replies = [Spent(number % 2, number, number + 1, number) for number in range(5000)]
    for reply in replies:
        ledger.log(reply)
    await ledger.flush()
    sent = (await ledger.snapshot()).spent
    assert sent[-10:] == replies[-10:]
    assert len(sent) < 1000
    assert sent == sorted(sent, key=lambda reply: reply.at)
    for node in (0, 1):
        assert sum(r.output for r in sent if r.node == node) == sum(r.output for r in replies if r.node == node)


async def test_commits_go_on_while_a_snapshots_past_is_read_and_are_in_it(ledger, monkeypatch):
    loop = asyncio.get_running_loop()
    read_past = Reader.past

    async def work(at):
        ledger.log(Logged(at, 0, "mail", ""))
        ledger.log(Spent(0, at, at, 1))
        await ledger.flush()

    def past(reader):
        found = read_past(reader)
        asyncio.run_coroutine_threadsafe(work(2), loop).result(10)
        return found

    await work(1)
    monkeypatch.setattr(Reader, "past", past)
    snapshot = await ledger.snapshot()
    assert [entry.at for entry in snapshot.history] == [1, 2]
    assert [reply.at for reply in snapshot.spent] == [1, 2]


async def test_a_subscribers_fault_stops_no_writing(ledger):
    heard = []
    ledger.subscribers += [lambda events: 1 / 0, heard.extend]
    ledger.save(question(1))
    await ledger.flush()
    assert heard == [question(1)]


async def test_a_write_that_can_never_succeed_is_an_error_and_not_a_wait(ledger):
    ledger.save(question(1, "half a pair: \ud800"))
    for _ in range(2):
        with pytest.raises(BadSetup, match="no longer be written"):
            await ledger.flush()


@pytest.mark.parametrize("steps", range(3))
async def test_a_read_can_be_cancelled_at_any_moment(ledger, steps):
    reading = asyncio.create_task(ledger.snapshot())
    for _ in range(steps + 1):
        await asyncio.sleep(0)
    if reading.cancel():
        with pytest.raises(asyncio.CancelledError):
            await reading


@pytest.mark.parametrize("turns", range(1, 5))
async def test_cancelled_as_it_opens_or_closes_it_leaves_no_thread_to_outlive_the_loop(tmp_path, turns):
    async def cancel(work):
        task = asyncio.create_task(work)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    def is_stopping(thread):
        thread.join(5)
        return not thread.is_alive()

    before = set(threading.enumerate())
    await cancel(Ledger(tmp_path / "a.db").close())
    with reading(tmp_path / "a.db") as reader:
        assert reader.records(Question) == []
    ledger = Ledger(tmp_path / "a.db")
    ledger.save(question(1))
    await cancel(ledger.close())
    assert all(map(is_stopping, set(threading.enumerate()) - before))
