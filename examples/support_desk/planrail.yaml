tools: [tools.py]
policy:
  rules:
    - {tool: refund, when: "arguments.amount > 500", effect: deny}
