"""An Alertmanager webhook that prints one line for each alert."""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer


class NotificationHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        for alert in json.loads(self.rfile.read(int(self.headers["content-length"])))["alerts"]:
            annotations = alert["annotations"]
            details = f"{annotations.get('description')} Runbook: {annotations.get('runbook_url')}"
            print(f"{alert['labels']['alertname']} is {alert['status']}. {details}", flush=True)
        self.send_response_only(HTTPStatus.NO_CONTENT)
        self.end_headers()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    HTTPServer((options.host, options.port), NotificationHandler).serve_forever()
