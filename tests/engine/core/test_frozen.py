"""Our frozen dataclasses behave as those of the standard library do."""

from dataclasses import field, replace

from checkpoint_doctor.engine.base.frozen import frozen


@frozen()
class Point:
    x: int
    y: int = 0
    note: str = field(default="", compare=False, repr=False)


@frozen()
class Pixel(Point):
    pass


@frozen(eq=False, slots=True)
class Unique:
    x: int


def test_instances_of_one_class_are_compared_by_their_fields():
    assert len({Point(1), Point(1, note="the same"), Point(1, 2), Pixel(1)}) == 3
    assert replace(Point(1), y=2) == Point(1, 2) != (1, 2)
    assert Unique(1) != Unique(1)


def test_the_fields_are_shown():
    assert repr(Pixel(1, note="hidden")) == "Pixel(x=1, y=0)"


def test_a_method_of_the_class_itself_is_kept():
    @frozen()
    class Empty:
        def __repr__(self):
            return "nothing"

    assert {Empty(), Empty()} == {Empty()} and repr(Empty()) == "nothing"
