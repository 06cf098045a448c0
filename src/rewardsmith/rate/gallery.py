"""The watch page: any candidate's video beside its code and diagnosis. Unlike the rating page, it is not blind."""

from flask import Flask, Response, abort, render_template

from rewardsmith.errors import RewardsmithError
from rewardsmith.rate.search import Search, Videos, open_search
from rewardsmith.report import listings
from rewardsmith.report.serving import private_app, send_video
from rewardsmith.report.views import candidate_rows, candidate_views


def gallery_for(opened: Search, videos: Videos) -> Flask:
    """The search is read anew for each request, so the page can stay up while it runs."""
    app, files = private_app("rewardsmith.rate"), opened.files

    @app.get("/")
    @app.get("/<id>")
    def show(id: str | None = None) -> str:
        search = open_search(files.reports)
        state = files.state(search.rounds)
        rows = [row for round in range(1, search.rounds + 1) for row in candidate_rows(files, round, state)]
        candidates = {name: view for name, view in candidate_views(files, rows, state).items() if name in search.played}
        if id and id not in candidates:
            abort(404, f"This search has no trained policy named {id}.")
        chosen = candidates.get(id or search.best or next(iter(candidates), ""))
        return render_template("gallery.html", search=search, candidates=candidates, view=chosen, listings=listings)

    @app.get("/clips/<id>.mp4")
    def video(id: str) -> Response:
        played = open_search(files.reports).played.get(id) or abort(404)
        return send_video(videos.file(played.clip))

    @app.errorhandler(RewardsmithError)
    def broken(error: RewardsmithError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("problem.html", problem=str(error)), 500

    return app
