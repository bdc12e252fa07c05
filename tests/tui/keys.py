"""Keys as a terminal delivers them: in a burst, with no pause between them."""

from textual import events

from snapshots.stage import drawn, place_of, sees, until


async def press(pilot, *keys):
    for key in keys:
        pilot.app.post_message(events.Key("space" if key == " " else key, key if len(key) == 1 else None))
    await drawn(pilot)


async def enter(pilot, line):
    await press(pilot, *line, "enter")


async def paste(pilot, text):
    pilot.app.post_message(events.Paste(text))
    await drawn(pilot)


async def click(pilot, text):
    """Once it shows. The app works out which widget is hit, as it does not for `pilot.click`."""
    await sees(pilot, text)
    await drawn(pilot)
    x, y = place_of(pilot.app, text)
    for kind in (events.MouseDown, events.MouseUp):
        pilot.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))
    await drawn(pilot)


async def sent(pilot, kind):
    """The latest command of this kind, once there is one."""
    await until(pilot, lambda: pilot.app.fake.sent_of(kind))
    return pilot.app.fake.sent_of(kind)[-1]
