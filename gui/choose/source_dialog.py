"""Asks for a model outside the catalogue."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QFileDialog, QLineEdit, QWidget

from gui.shared.theme import XL, M
from gui.shared.widgets import Button, Label, column, row


class SourceDialog(QDialog):
    chosen = Signal(str)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Another model")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(560)
        self.source = QLineEdit()
        self.source.setPlaceholderText("unsloth/gemma-3-12b-it-GGUF")
        self.source.setAccessibleName("Repository, address or path")
        self.confirm = Button("Chart it", self._confirm, "primary")
        self.confirm.setDefault(True)
        self.confirm.setEnabled(False)
        self.source.textChanged.connect(lambda text: self.confirm.setEnabled(bool(text.strip())))
        explanation = (
            "Paste a Hugging Face repository or address, or pick a GGUF file. Only the files' headers are read."
        )
        self.setLayout(
            column(
                Label(explanation, wraps=True),
                row(self.source, Button("Browse…", self._browse, icon="folder-open")),
                row(None, Button("Cancel", self.reject), self.confirm),
                spacing=M,
                margin=XL,
            )
        )

    def _browse(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Choose a model", filter="GGUF models (*.gguf);;All files (*)")
        if name:
            self.source.setText(name)
            self._confirm()

    def _confirm(self) -> None:
        self.chosen.emit(self.source.text().strip())
        self.accept()
