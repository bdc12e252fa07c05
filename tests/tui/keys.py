"""Keys as a terminal delivers them: in a burst, with no pause between them."""

from textual import events

from snapshots.stage import until


async def press(pilot, *keys):
    for key in keys:
        pilot.app.post_message(events.Key("space" if key == " " else key, key if len(key) == 1 else None))
    await pilot.pause()


async def enter(pilot, line):
    await press(pilot, *line, "enter")


async def paste(pilot, text):
    pilot.app.post_message(events.Paste(text))
    await pilot.pause()


async def sent(pilot, kind):
    """The latest command of this kind, once there is one."""
    await until(pilot, lambda: pilot.app.fake.sent_of(kind))
    return pilot.app.fake.sent_of(kind)[-1]
