"""A number for each node, kept so that neither changing one nor comparing them all visits each node."""

from vacate.placement.nodes import NodeSet


class Gauge:
    """Holds, for each binary digit, the nodes whose number has it. Numbers start at 0 and are never below."""

    def __init__(self) -> None:
        self._digits: list[NodeSet] = []

    def change(self, nodes: NodeSet, old: int, new: int) -> None:
        """Give `new` to nodes that all have `old`."""
        digits, flipped = self._digits, old ^ new
        digits += [0] * (flipped.bit_length() - len(digits))
        while flipped:
            place = flipped.bit_length() - 1
            digits[place] ^= nodes
            flipped ^= 1 << place

    def at_least(self, number: int, among: NodeSet) -> NodeSet:
        if number.bit_length() > len(self._digits):
            return 0
        above, tied = 0, among
        for place in reversed(range(len(self._digits))):
            having = tied & self._digits[place]
            if number >> place & 1:
                tied = having
            elif having:
                above, tied = above | having, tied ^ having
            if not tied:
                break
        return above | tied

    def lowest(self, among: NodeSet) -> tuple[int, NodeSet]:
        """The smallest number among some nodes, and those of them that have it."""
        number = 0
        for digit in reversed(self._digits):
            having = among & digit
            number *= 2
            if having == among:
                number += 1
            elif having:
                among ^= having
        return number, among
