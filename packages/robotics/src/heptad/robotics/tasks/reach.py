"""The control, in which the present image and the instruction say all."""

from .tabletop import COLOURS, Tabletop, Vector

HALF = 0.024


class Reach(Tabletop):
    """When the lamp lights, touch the block that the instruction names."""

    usual_wait, steps = (0, 4), 16
    things = "".join(
        f"""<body name="{name}"><freejoint/>
        <geom name="{name}" type="box" size="{HALF} {HALF} {HALF}" rgba="{rgba}"/>
        </body>"""
        for name, rgba in COLOURS.items()
    )

    def arrange(self) -> str:
        places, self.answer = self.np_random.permutation(self.three_places()), int(self.np_random.integers(3))
        self.data.qpos[5:].reshape(3, 7)[:, :3] = [[*place, HALF] for place in places]
        self.start_wait()
        return f"touch the {list(COLOURS)[self.answer]} block"

    def judge(self) -> bool | None:
        return self.in_time and met == [self.answer] if (met := self.touched(*COLOURS)) else None

    def expert(self) -> Vector:
        return (
            self.go_down_at(self.data.body(list(COLOURS)[self.answer]).xpos[:2], HALF) if self.lit else self.go_home()
        )
