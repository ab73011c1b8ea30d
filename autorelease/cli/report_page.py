"""`report --html`: one page that needs nothing else. The template escapes all text, and no owner's goes into a plot."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

import jinja2
import pygal
from markupsafe import Markup

from autorelease.cli import report_text
from autorelease.commands.report.figures import Part, Report, Row
from autorelease.errors import BadInput
from autorelease.units import size

GROUPS, PROGRAMS, OVER_REQUESTS, WEEKS = 15, 12, 10, 53  # how many of each the page shows
BLUE, RED, GREY, GREEN = "#1f6fb2", "#c4432b", "#6b7280", "#1a7f4b"


def write_page(path: str, title: str, report: Report) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters.update(size=size, hours=report_text.hours, count="{:,}".format)
    weeks = every_week(report.weeks)
    page = templates.get_template("report_page.html").render(
        title=title,
        report=report,
        text=report_text,
        kills_by_week=bars({part.name: part.kills for part in weeks}, RED),
        hours_by_week=bars({part.name: part.hours_held for part in weeks}, BLUE),
        groups=report.groups[:GROUPS],
        programs=[(row, needs(row)) for row in report.rows[:PROGRAMS]],
        over_requests=report.over_requests[:OVER_REQUESTS],
    )
    try:
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write the page {path!r}: {error.strerror}.") from None


def every_week(weeks: list[Part]) -> list[Part]:
    """The last year's, with the quiet ones too."""
    if not weeks:
        return []
    by_name, last = {part.name: part for part in weeks}, date.fromisoformat(weeks[-1].name)
    names = [(last - timedelta(weeks=ago)).isoformat() for ago in reversed(range(WEEKS))]
    return [by_name.get(name, Part(name, 0, 0, 0, 0, 0)) for name in names if name >= weeks[0].name]


def chart(kind: Any, *colours: str, **options: Any) -> Any:
    fonts = dict.fromkeys(["label_font_size", "major_label_font_size", "legend_font_size", "title_font_size"], 14)
    style = pygal.style.Style(background="transparent", colors=colours, font_family="sans-serif", opacity=1, **fonts)
    return kind(style=style, width=480, height=260, margin=10, js=[], max_scale=6, include_x_axis=True, **options)


def as_svg(plot: Any) -> Markup:
    return Markup(plot.render(is_unicode=True, disable_xml_declaration=True))


def bars(by_week: dict[str, float], colour: str) -> Markup:
    plot = chart(pygal.Bar, colour, show_legend=False, show_minor_x_labels=False, truncate_label=-1, margin_right=30)
    plot.x_labels = [f"{date.fromisoformat(name):%b %-d}" for name in by_week]
    plot.x_labels_major = plot.x_labels[:: len(by_week) // 6 + 1]
    plot.value_formatter = "{:,.10g}".format
    plot.add("", list(by_week.values()))
    return as_svg(plot)


def needs(row: Row) -> Markup:
    """Its jobs from the smallest need to the largest, with lines at what they asked for and at the advice."""
    plot = chart(pygal.XY, BLUE, RED, GREY, GREEN, show_legend=False, show_x_labels=False, y_title="GB", xrange=(0, 1))
    places = [((place + 0.5) / len(row.points), point) for place, point in enumerate(row.points)]
    for bounds in (False, True):
        dots = [(x, point.mb / 1024) for x, point in places if point.is_a_lower_bound == bounds]
        plot.add("", dots, stroke=False, dots_size=4)
    for mb in (row.first_request_mb, row.request_memory_mb):  # the template styles these two
        ends = [(0, mb / 1024), (1, mb / 1024)] if mb else []
        plot.add("", ends, show_dots=False)
    return as_svg(plot)
