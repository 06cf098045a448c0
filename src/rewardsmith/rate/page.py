"""The rating page. Nothing that it sends names a candidate or gives a score.

Each item has an address of its own. Under a shared one, Back would show the next clip with the last one's answers.
"""

from typing import Any

from flask import Flask, Response, abort, redirect, render_template, request, url_for
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as AnyResponse

from rewardsmith.errors import RewardsmithError
from rewardsmith.rate.agreement import agreement
from rewardsmith.rate.queue import Item, open_questions, queue, sample, write_replies
from rewardsmith.rate.search import Ledger, Search, Videos, open_search, rater_name
from rewardsmith.records.base import digest
from rewardsmith.records.ratings import LONGEST_COMMENT, LONGEST_NAME, Rating
from rewardsmith.report.serving import private_app, send_video

_ANSWERS = ("completion", "naturalness", "preference", "confidence")
_RENDERED_AHEAD = 2
_END = "end"
# The cause may name a file, and so a candidate.
_SEE_TERMINAL = "The terminal in which `rewardsmith rate` runs says why."


def app_for(opened: Search, videos: Videos, most: int) -> Flask:
    """The search is read anew for each request, so the page can stay up while it goes from round to round."""
    app = private_app("rewardsmith.rate")
    app.jinja_env.globals.update(longest_comment=LONGEST_COMMENT, longest_name=LONGEST_NAME)
    ledger = Ledger.of(opened.files)

    def items_for(rater: str) -> tuple[Search, list[Item]]:
        search = open_search(opened.files.reports)
        return search, queue(rater, [*sample(search, most), *(question.item for question in open_questions(search))])

    @app.before_request
    def only_own_writes() -> None:
        # A browser names the page that sent a form, and no page can change that header.
        if request.method == "POST" and request.origin != request.host_url.rstrip("/"):
            abort(403, "Ratings are accepted only from the rating page itself.")

    def own_ratings(rater: str) -> dict[str, Rating]:
        return {rating.subject: rating for rating in ledger.ratings() if rating.rater == rater}

    def first_unrated(rater: str, items: list[Item]) -> str:
        own = own_ratings(rater)
        return url_for("show", rater=rater, item=next((i.subject for i in items if i.subject not in own), _END))

    def page(rater: str, search: Search, items: list[Item], place: int, **more: Any) -> str:
        """The form for `items[place]`, or the closing page if that is past the end."""
        own = own_ratings(rater)
        left = [item for item in items if item.subject not in own]
        replies = [question.answered for question in open_questions(search)]
        shared = {
            "rater": rater,
            "previous": items[place - 1] if place else None,
            "unanswered": replies.count(False),
            "can_resume": bool(replies) and all(replies),
        }
        if place == len(items):
            # While a search waits, or clips are left, the rater should learn nothing of the benchmark score.
            rows = [] if replies or left else agreement(search, ledger.ratings())
            return render_template("done.html", **shared, saved=len(own), left=len(left), agreement=rows)
        item = items[place]
        videos.prepare(clip for each in [item, *left[: _RENDERED_AHEAD + 1]] for clip in each.clips)
        earlier = own.get(item.subject)
        values = {
            "goal": search.task.goal,
            "place": place + 1,
            "done": len(items) - len(left),
            "total": len(items),
            "item": item,
            "earlier": earlier,
            "answers": earlier.model_dump() if earlier else {},
            "version": digest(earlier),
            "next": items[place + 1].subject if place + 1 < len(items) else _END,
            "skip": first_unrated(rater, items[place + 1 :]),
        }
        return render_template("item.html", **shared | values | more)

    @app.get("/")
    def show() -> str | AnyResponse:
        if not (rater := rater_name(request.args.get("rater", ""))[:LONGEST_NAME].strip()):
            return render_template("welcome.html", goal=opened.task.goal)
        search, items = items_for(rater)
        write_replies(search, ledger.ratings())
        places = [*(item.subject for item in items), _END]
        if request.args.get("item") not in places:
            return redirect(first_unrated(rater, items))
        return page(rater, search, items, places.index(request.args["item"]))

    @app.post("/")
    def save() -> AnyResponse | tuple[str, int]:
        rater = rater_name(request.form.get("rater", ""))
        search, items = items_for(rater)
        item = next((item for item in items if item.subject == request.form.get("item")), None)
        if item is None:
            abort(409, "The search has moved on from these clips, so this rating was not saved.")
        answers = {name: request.form[name] for name in _ANSWERS if name in request.form}
        answers["comment"] = request.form.get("comment", "").replace("\r\n", "\n").strip()
        place = items.index(item)

        def not_saved(why: str, status: int) -> tuple[str, int]:
            return page(rater, search, items, place, answers=answers, problem=f"Nothing was saved: {why}"), status

        try:
            rating = Rating.model_validate({"rater": rater, "clips": item.clips, "shown": item.episodes, **answers})
            for clip in item.clips:
                videos.file(clip)
            ledger.save(rating)
        except ValidationError:
            return not_saved("an answer is missing or out of range. Complete the form.", 400)
        except RewardsmithError as error:
            app.logger.error("%s", error)
            return not_saved(f"the clip could not be shown, or the rating could not be written. {_SEE_TERMINAL}", 409)
        except OSError as error:
            return not_saved(f"the rating could not be written ({error.strerror}). Try again.", 500)
        write_replies(search, ledger.ratings(), changed=item.subject)
        return redirect(first_unrated(rater, items[place + 1 :]), 303)

    @app.get("/clips/<key>.mp4")
    def video(key: str) -> Response:
        clips = {clip.key: clip for item in items_for("")[1] for clip in item.clips}
        if key not in clips:
            abort(404)
        return send_video(videos.file(clips[key]))

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[str, int]:
        comment = request.form.get("comment") if error.code == 409 else None
        return render_template("problem.html", problem=error.description, comment=comment), error.code or 400

    @app.errorhandler(RewardsmithError)
    def broken(error: RewardsmithError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("problem.html", problem=f"Something went wrong. {_SEE_TERMINAL}"), 500

    return app
