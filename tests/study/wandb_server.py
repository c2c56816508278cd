"""As much of wandb's API as the real client needs to log, resume and list runs."""

import json
import re

PAGE = 2


class WandbServer:
    def __init__(self):
        self.runs = {}
        self.pages_served = 0

    def __call__(self, path, body, _):
        if path.endswith("/file_stream"):
            return 200, self._stream(self.runs[path.split("/")[-2]], body)
        operation = re.search(r"(?:query|mutation)\s+(\w+)", body["query"])[1]
        answer = getattr(self, f"on_{operation.lower()}", lambda _: {})
        return 200, {"data": answer(body.get("variables") or {})}

    def _stream(self, run, body):
        files = body.get("files") or {}
        run["history"] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run["summaryMetrics"] = line
        if body.get("complete"):
            run["exitcode"] = body["exitcode"]
        return {}

    def on_viewer(self, _):
        return {"viewer": {"id": "1", "entity": "lab", "username": "lab", "teams": {"edges": []}}}

    on_getviewer = on_getdefaultentity = on_viewer

    def on_upsertbucket(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(
            name, {"id": name, "name": name, "history": [], "summaryMetrics": "{}"}
        )
        fields = {
            "groupName": "group",
            "jobType": "jobType",
            "config": "config",
            "displayName": "displayName",
        }
        run |= {ours: given[theirs] for theirs, ours in fields.items() if given.get(theirs)}
        project = {"id": "p", "name": "longablate", "entity": {"id": "1", "name": "lab"}}
        return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}

    def on_runresumestatus(self, given):
        run = self.runs.get(given["name"])
        tail = run and json.dumps([json.dumps(row) for row in run["history"][-1:]])
        counts = run and {
            "historyLineCount": len(run["history"]),
            "logLineCount": 0,
            "eventsLineCount": 0,
        }
        bucket = run and run | counts | {
            "historyTail": tail,
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }
        return {"model": {"id": "p", "name": "longablate", "bucket": bucket}}

    def on_createrunfiles(self, _):
        return {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": []}}

    def on_runs(self, given):
        wanted = json.loads(given["filters"])
        runs = [run for run in self.runs.values() if wanted.items() <= run.items()]
        start = int(given.get("cursor") or 0)
        self.pages_served += 1
        edges = [
            {
                "cursor": str(start + place + 1),
                "node": run | {"state": "finished", "projectId": 1, "sweepName": None},
            }
            for place, run in enumerate(runs[start : start + PAGE])
        ]
        page = {"edges": edges, "pageInfo": {"hasNextPage": start + PAGE < len(runs)}}
        return {
            "project": {"internalId": "p", "runCount": len(runs), "readOnly": False, "runs": page}
        }
