"""A video's frame: the game, and beside it each action's predicted return distribution."""

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
Colour = tuple[int, int, int]

MIN_HEIGHT, PANEL_WIDTH, MAX_ROWS = 400, 440, 18
LEFT, RIGHT, TOP, BOTTOM = 112, 56, 32, 28  # the margins around the bars
BACKGROUND, RULE, TEXT = (20, 22, 28), (66, 70, 82), (205, 208, 215)
CHOSEN, OTHER = (255, 176, 59), (96, 150, 215)


def enlarged(game: Picture) -> Picture:
    """By a whole factor, which keeps pixels sharp."""
    factor = -(-MIN_HEIGHT // len(game))
    return game.repeat(factor, 1).repeat(factor, 0)


class ReturnPanel:
    """A row of bars for each action, all on one scale. What never changes is drawn once."""

    def __init__(self, height: int, atoms: NDArray[np.float32], names: list[str]) -> None:
        self._atoms, self._names = atoms, names
        self._rows = min(len(names), MAX_ROWS)
        self._row_height = (height - TOP - BOTTOM) // self._rows
        margin = (atoms[-1] - atoms[0]) / len(atoms) / 2
        returns = np.linspace(atoms[0] - margin, atoms[-1] + margin, PANEL_WIDTH - LEFT - RIGHT)
        distances = np.abs(returns[:, None] - atoms)
        self._atom_of_column, self._column_of_atom = distances.argmin(1), distances.argmin(0)

        self._blank = blank = np.full((height, PANEL_WIDTH, 3), BACKGROUND, np.uint8)
        floor = TOP + self._rows * self._row_height
        blank[TOP + self._row_height : floor + 1 : self._row_height, LEFT:-RIGHT] = RULE
        for tick in np.linspace(atoms[0], atoms[-1], 5):
            x = LEFT + int(np.abs(returns - tick).argmin())
            blank[TOP : floor + 4, x] = RULE
            _write(blank, f"{tick:.4g}", x, floor + 18, TEXT, anchor=0.5)
        _write(blank, "predicted return", LEFT + len(returns) // 2, 20, TEXT, anchor=0.5)
        _write(blank, "mean", PANEL_WIDTH - 8, 20, TEXT, anchor=1)

    def draw(self, probabilities: NDArray[np.float32], chosen: int) -> Picture:
        """From [action, atom] probabilities. Of too many actions, the best are shown."""
        panel, means = self._blank.copy(), probabilities @ self._atoms
        ranks = np.where(np.arange(len(means)) == chosen, np.inf, means).argsort()
        shown = np.sort(ranks[-self._rows :])
        tallest = self._row_height - 3
        bars = probabilities[shown] / probabilities[shown].max()
        heights = bars[:, self._atom_of_column]
        np.maximum.at(heights.T, self._column_of_atom, bars.T)  # atoms may outnumber columns
        levels = np.arange(tallest, 0, -1)[:, None] - 0.5
        for row, action in enumerate(shown):
            floor = TOP + (row + 1) * self._row_height
            colour = CHOSEN if action == chosen else OTHER
            panel[floor - tallest : floor, LEFT:-RIGHT][levels < tallest * heights[row]] = colour
            _write(panel, self._names[action], LEFT - 8, floor - 3, colour, anchor=1)
            _write(panel, f"{means[action]:.2f}", PANEL_WIDTH - 8, floor - 3, colour, anchor=1)
        return panel


def _write(picture: Picture, text: str, x: int, y: int, colour: Colour, anchor: float) -> None:
    """`anchor` is the share of the text that lies left of x."""
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.42
    (width, _), _ = cv2.getTextSize(text, font, scale, 1)
    cv2.putText(picture, text, (x - int(anchor * width), y), font, scale, colour, 1, cv2.LINE_AA)
