"""The shell game."""

from .tabletop import Tabletop, Vector

CUPS = ("cup0", "cup1", "cup2")
RAISED, HEIGHT = 0.1, 0.05


class ShellGame(Tabletop):
    """A ball is shown for one to three frames, and three like cups come down. When the lamp lights, touch its cup."""

    usual_wait, steps = (4, 12), 20
    things = (
        "".join(
            f"""<body mocap="true">
            <geom name="{name}" type="cylinder" size="0.034 {HEIGHT / 2}" pos="0 0 {HEIGHT / 2}" rgba="0.1 0.45 0.8 1"/>
            </body>"""
            for name in CUPS
        )
        + '<body mocap="true"><geom class="seen" size="0.022" pos="0 0 0.022" rgba="0.95 0.1 0.1 1"/></body>'
    )

    def arrange(self) -> str:
        self.places, self.answer = self.three_places(), int(self.np_random.integers(3))
        self.shown = int(self.np_random.integers(1, 4))
        self.data.mocap_pos[:, :2] = [*self.places, self.places[self.answer]]
        self.move_scenery()
        self.start_wait(self.shown + 1)
        return "touch the cup that hides the ball"

    def move_scenery(self) -> None:
        self.data.mocap_pos[:3, 2] = RAISED * min(1, max(0, (self.shown + 1 - self.time) / 2))

    def judge(self) -> bool | None:
        return self.in_time and met == [self.answer] if (met := self.touched(*CUPS)) else None

    def expert(self) -> Vector:
        return self.go_down_at(self.places[self.answer], HEIGHT - 0.025) if self.lit else self.go_home()
