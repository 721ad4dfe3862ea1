openapi:
  tracker: {document: openapi.json}
tool_options:
  # The model words it differently each night, so the issue's number is what tells a repeat.
  tracker.comment: {once: "stale-comment:{number}", on_repeat: skip}
policy:
  # Nobody is awake to approve. Each rule names what the tracker's own data may decide.
  rules:
    - {tool: tracker.comment, effect: allow, accept_untrusted: [number, body]}
    - {tool: tracker.close_issue, effect: allow, accept_untrusted: [number]}
    - {tool: tracker.announce, effect: allow, accept_untrusted: [body]}
