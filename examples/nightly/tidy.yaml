goal: Summarise, comment on and close each issue that is older than 30 days and has no label
steps:
  - id: pages
    tool: tracker.list_issues
    arguments: {state: open, page: "${item}"}
    repeat: {start: 1, next: result.next_page, max: 50}
  - id: stale
    compute: >-
      steps.pages.map(page, page.issues).flatten()
      .filter(issue, size(issue.labels) == 0 && now - timestamp(issue.created) > duration("720h"))
  - id: closed
    for_each: "${stale}"
    max_items: 100
    on_item_failure: continue
    steps:
      - {id: summary, ask: "Say in one sentence what this issue is about: ${item.title}"}
      - id: comment
        tool: tracker.comment
        arguments: {number: "${item.number}", body: {text: "Closing this as stale. ${summary}"}}
      - {id: close, tool: tracker.close_issue, arguments: {number: "${item.number}"}, depends_on: [comment]}
    output: "${item.number}"
  - {id: total, compute: size(steps.closed)}
  - {id: post, tool: tracker.announce, arguments: {body: {text: "Closed ${total} stale issues."}}}
output: "${closed}"
