"""The look that Ridgeline's tables share."""

from collections.abc import Sequence

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QTableView

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole


class Rows(QAbstractTableModel):
    def __init__(self, parent: QTableView, titles: Sequence[str]) -> None:
        super().__init__(parent)
        self._titles = titles

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self._titles)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> object:
        return self._titles[section] if role == Role.DisplayRole and orientation is Qt.Orientation.Horizontal else None


class Table(QTableView):
    """One whole row is selected at a time. Its owner sorts it when the header's indicator changes."""

    def set_rows(self, rows: Rows, name: str, widths: Sequence[int], sort_column: int, row_height: int) -> None:
        """A column of width 0 takes the room that is left."""
        self.setModel(rows)
        self.setAccessibleName(name)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(row_height)
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setHighlightSections(False)
        header.setSortIndicator(sort_column, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        for index, width in enumerate(widths):
            if width:
                header.resizeSection(index, width)
            else:
                header.setSectionResizeMode(index, header.ResizeMode.Stretch)
