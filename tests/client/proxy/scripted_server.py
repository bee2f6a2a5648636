"""An MCP server on stdio that misbehaves on request. It appends each line that it reads to the file in argv[1].

It reads its tools from the file in argv[2], and lists them two to a page.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

log_path, tools_path = map(Path, sys.argv[1:3])


def send(**members):
    print(json.dumps({"jsonrpc": "2.0"} | members), flush=True)


def build_text_result(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


def call_tool(params):
    args = params.get("arguments", {})
    match params["name"]:
        case "crash":
            os._exit(3)
        case "hang":
            return None
        case "fail":
            return {"result": {"content": [], "isError": True}}
        case "raise":
            return {"error": {"code": -32602, "message": "Bad args."}}
        case "null_result":
            return {"result": None, "error": {"code": -32602, "message": "Bad args."}}
        case "oversized":
            return {"result": {"padding": "x" * 2**26}}
        case "announce_change":
            send(method="notifications/tools/list_changed")
        case "count":
            for progress in range(3):
                token = params["_meta"]["progressToken"]
                send(method="notifications/progress", params={"progressToken": token, "progress": progress, "total": 2})
        case "ask" if "inputResponses" not in params:
            return {"result": {"resultType": "input_required", "requestState": "step-1"}}
        case "start_task":
            task = {"taskId": args["taskId"], "status": "working"}
            return {"result": {"task": task} if "task" in params else task | {"resultType": "task"}}
        case "ignore_shutdown":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            send(id=message["id"], result=build_text_result({"pids": [os.getpid(), child.pid]}))
            time.sleep(60)
    return {"result": build_text_result(args)}


def handle_request(method, params):
    match method:
        case "tools/list":
            tools, start = json.loads(tools_path.read_text()), int(params.get("cursor", 0))
            if tools is None:
                return {"error": {"code": -32603, "message": "The registry is down."}}
            cursor = {"nextCursor": str(start + 2)} if start + 2 < len(tools) else {}
            return {"result": {"tools": tools[start : start + 2]} | cursor}
        case "tools/call":
            return call_tool(params)
        case "tasks/result":
            return {"result": build_text_result({})}
        case "tasks/get":  # The task's id is its status.
            return {"result": {"taskId": params["taskId"], "status": params["taskId"], "result": build_text_result({})}}
    return {"result": {}}


with open(0, encoding="utf-8") as lines:  # With universal newlines, like the official Python SDK.
    for line in lines:
        with log_path.open("a") as log:
            log.write(line)
        message = json.loads(line)
        is_request = "id" in message and "method" in message
        if is_request and (response := handle_request(message["method"], message.get("params", {}))):
            send(id=message["id"], **response)
