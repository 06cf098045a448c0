"""The rating page: plain forms, with no script. Nothing that it sends names a candidate or gives a score."""

from flask import Flask, Response, abort, redirect, render_template, request, send_file, url_for
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as AnyResponse

from rewardsmith.errors import RewardsmithError
from rewardsmith.rate import questions
from rewardsmith.rate.agreement import agreement
from rewardsmith.rate.clips import Videos
from rewardsmith.rate.ledger import Ledger, rater_name
from rewardsmith.rate.queue import Item, queue, sample
from rewardsmith.rate.search import Search, open_search
from rewardsmith.records.ratings import LONGEST_COMMENT, LONGEST_NAME, Rating, subject
from rewardsmith.report.page import templates

_ANSWERS = ("completion", "naturalness", "preference", "confidence")
_FILMED_AHEAD = 2
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def app_for(opened: Search, videos: Videos, most: int) -> Flask:
    """The search is read anew for each request, so the page can stay up while it goes from round to round."""
    app = Flask(__name__, static_folder=None)
    # Any other host name is another site's, pointed at this machine.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**16)
    app.jinja_loader = templates("rewardsmith.rate")
    app.jinja_env.globals.update(longest_comment=LONGEST_COMMENT, longest_name=LONGEST_NAME)
    ledger = Ledger.of(opened.files)

    def items_for(rater: str) -> tuple[Search, list[Item]]:
        search = open_search(opened.files.reports)
        return search, queue(rater, sample(search, most), questions.asked(search).values())

    @app.before_request
    def only_own_writes() -> None:
        # A browser names the page that sent a form, and no page can change that header.
        if request.method == "POST" and request.origin != request.host_url.rstrip("/"):
            abort(403, "Ratings are accepted only from the rating page itself.")

    @app.after_request
    def guarded(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def show() -> str:
        if not (rater := rater_name(request.args.get("rater", ""))[:LONGEST_NAME].strip()):
            return render_template("welcome.html", goal=opened.task.goal)
        (search, items), ratings = items_for(rater), ledger.ratings()
        questions.answer(search, ratings)
        own = {subject(rating.clips): rating for rating in ratings if rating.rater == rater}
        left = [item for item in items if item.subject not in own]
        item = next((item for item in items if item.subject == request.args.get("item")), left[0] if left else None)
        place = items.index(item) if item else len(items)
        replies = [questions.answered(path) for path in questions.asked(search)]
        shared = {
            "rater": rater,
            "previous": items[place - 1] if place else None,
            "unanswered": replies.count(False),
            "can_resume": bool(replies) and all(replies),
        }
        if item is None:
            # While a search waits, its judge should learn nothing of the benchmark score.
            rows = [] if replies else agreement(search, ratings)
            return render_template("done.html", **shared, saved=len(own), agreement=rows)
        videos.prepare(clip for each in [item, *left[: _FILMED_AHEAD + 1]] for clip in each.clips)
        counts = {"place": place + 1, "done": len(items) - len(left), "total": len(items)}
        return render_template(
            "item.html", **shared, **counts, goal=search.task.goal, item=item, earlier=own.get(item.subject)
        )

    @app.post("/")
    def save() -> AnyResponse:
        rater = rater_name(request.form.get("rater", ""))
        search, items = items_for(rater)
        item = next((item for item in items if item.subject == request.form.get("item")), None)
        if item is None:
            abort(409, "The search has moved on from these clips, so this rating was not saved.")
        answers = {name: request.form[name] for name in _ANSWERS if name in request.form}
        comment = request.form.get("comment", "").replace("\r\n", "\n").strip()
        try:
            ledger.save(Rating.model_validate({"rater": rater, "clips": item.clips, "comment": comment, **answers}))
        except ValidationError:
            abort(400, "An answer is missing or out of range, so nothing was saved. Go back and complete the form.")
        questions.answer(search, ledger.ratings(), changed=item.subject)
        return redirect(url_for("show", rater=rater), 303)

    @app.get("/clips/<key>.mp4")
    def video(key: str) -> Response:
        clips = {clip.key: clip for item in items_for("")[1] for clip in item.clips}
        if key not in clips:
            abort(404)
        return send_file(videos.file(clips[key]), "video/mp4", download_name="clip.mp4")

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[str, int]:
        return render_template("problem.html", problem=error.description), error.code or 400

    @app.errorhandler(RewardsmithError)
    def broken(error: RewardsmithError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("problem.html", problem=str(error)), 500

    return app
