"""A model's Markdown as rich text. It is only ever text: no HTML, no images, and links open on a click alone."""

import html
import math
from collections.abc import Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound
from PySide6.QtCore import QSizeF, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QTextOption
from PySide6.QtWidgets import QSizePolicy, QTextBrowser

from gui.shared.theme import Colors, colors, theme

TEXT_PIXELS = 14


def to_html(markdown: str) -> str:
    rendered: str = _parser(colors()).render(markdown)
    return rendered.replace("<table>", '<table class="grid" cellspacing="0" cellpadding="6">')


@cache
def _parser(palette: Colors) -> MarkdownIt:
    formatter = HtmlFormatter(nowrap=True, noclasses=True, style=palette.code_style)

    def code_block(_: object, tokens: Sequence[Token], index: int, *rest: object) -> str:
        code, language = tokens[index].content, (tokens[index].info.split() or [""])[0]
        try:
            body = highlight(code, get_lexer_by_name(language, stripnl=False), formatter)
        except ClassNotFound:
            body = html.escape(code)
        # Qt pads and fills table cells, and not paragraphs.
        return f'<table class="code" width="100%" cellpadding="10"><tr><td><pre>{body.rstrip()}</pre></td></tr></table>'

    parser = (
        MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
    )
    for rule in ("fence", "code_block"):
        parser.add_render_rule(rule, code_block)
    return parser


def _style_sheet(palette: Colors) -> str:
    return f"""
        p {{ margin-top: 0; margin-bottom: 10px; line-height: 125%; }}
        li {{ margin-bottom: 3px; }}
        ul, ol {{ margin-top: 0; margin-bottom: 10px; }}
        h1 {{ font-size: x-large; }} h2 {{ font-size: large; }} h3, h4 {{ font-size: medium; }}
        a {{ color: {palette.accent}; }}
        blockquote {{ color: {palette.muted}; margin-left: 16px; }}
        code, pre {{ font-family: Consolas, 'DejaVu Sans Mono', monospace; font-size: 13px; }}
        code {{ background-color: {palette.border}; }}
        pre {{ white-space: pre-wrap; margin: 0; }}
        table.code {{ background-color: {palette.surface}; margin-bottom: 10px; }}
        table.grid {{ border-collapse: collapse; margin-bottom: 10px; }}
        table.grid td, table.grid th {{ border: 1px solid {palette.border}; }}
    """


class TextView(QTextBrowser):
    """As tall as its text."""

    def __init__(self, name: str, *, is_markdown: bool) -> None:
        super().__init__()
        self._is_markdown = is_markdown
        self._source = ""
        self.setAccessibleName(name)
        self.setOpenLinks(False)
        self.setUndoRedoEnabled(False)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        font = self.font()
        font.setPixelSize(TEXT_PIXELS)
        self.setFont(font)
        self.document().setDocumentMargin(0)
        self.document().setIndentWidth(24)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self.anchorClicked.connect(_open_link)
        theme().changed.connect(self._draw)

    def show_text(self, source: str) -> None:
        if source != self._source:
            self._source = source
            self._draw()

    def _draw(self) -> None:
        if self._is_markdown:
            self.document().setDefaultStyleSheet(_style_sheet(colors()))
            self.setHtml(to_html(self._source))
        else:
            self.setPlainText(self._source)

    def _fit(self, size: QSizeF) -> None:
        scroll_bar = self.horizontalScrollBar().sizeHint().height() if size.width() > self.viewport().width() + 1 else 0
        self.setFixedHeight(math.ceil(size.height()) + scroll_bar + 2)


def _open_link(address: QUrl) -> None:
    if address.scheme() in ("http", "https"):
        QDesktopServices.openUrl(address)
