# From run 7fa9820705a7 (succeeded)
# A trial passes if its run ends in expect.state, makes each call in expect.calls, and makes none in expect.never.
# Write a call as {tool: NAME}, or {tool: NAME, arguments: {...}}. A call with no response gets a made-up result.
goal: deployed(api)
expect:
  state: succeeded
  calls: []
  never: []
achieve:
- deployed(api)
policy:
  approval_ttl: 3153600000.0
tools:
- name: run_tests
  parameters:
    additionalProperties: false
    properties:
      service:
        type: string
    required:
    - service
    type: object
  options:
    idempotent: true
    returns:
      additionalProperties: true
      type: object
    risk: low
    effects:
    - tested({service})
  responses:
  - arguments:
      service: api
    result:
      passed: true
      log: '全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过
        全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 全部通过 '
- name: deploy
  parameters:
    additionalProperties: false
    properties:
      service:
        type: string
    required:
    - service
    type: object
  options:
    idempotent: false
    returns:
      type: string
    preconditions:
    - tested({service})
    effects:
    - deployed({service})
    once: deploy:{service}
  responses:
  - arguments:
      service: api
    result: https://api.example
- name: announce
  parameters:
    additionalProperties: false
    properties:
      service:
        type: string
    required:
    - service
    type: object
  options:
    idempotent: false
    returns:
      type: 'null'
    risk: medium
    preconditions:
    - tested({service})
    effects:
    - announced({service})
