# Laid over collector.yaml: strips content, and keeps only the traces worth reading.
#
#   otelcol-contrib --config collector.yaml --config production.yaml
#
# Metrics are made in the agent's process and have their own pipeline, so they count every call.

processors:
  transform/strip_content:
    error_mode: propagate # what cannot be stripped is not sent
    # Keep the two groups apart: in one list, all would run only on spans that have an event.
    trace_statements:
      - context: span
        statements:
          - delete_matching_keys(span.attributes, "^gen_ai\\.((in|out)put\\.messages|system_instructions)")
          - delete_matching_keys(span.attributes, "^gen_ai\\.tool\\.(definitions|description|call\\.(arguments|result))")
          - delete_matching_keys(span.attributes, "^gen_ai\\.retrieval\\.(query\\.text|documents)")
          - delete_matching_keys(span.attributes, "^wakeline\\.run\\.(in|out)put$$")
          - delete_matching_keys(span.attributes, "^exception\\.(message|stacktrace)")
          - set(span.status.message, "")
          # The conventions' older names, and OpenInference's
          - delete_matching_keys(span.attributes, "^gen_ai\\.(prompt|completion)($$|\\.\\d)")
          - delete_matching_keys(span.attributes, "^((in|out)put\\.value|llm\\.((in|out)put_messages|prompts))")
          # Whatever else wakeline took for content on another instrumentor's span, which it lists
          - >-
            delete_matching_keys(span.attributes, Concat(
            ["^(\\Q", Concat(span.attributes["wakeline.content.attributes"], "\\E|\\Q"), "\\E)$$"], ""))
            where span.attributes["wakeline.content.attributes"] != nil
          - delete_key(span.attributes, "wakeline.content.attributes")
      # An event keeps its name, its error's type and wakeline's labels.
      - context: spanevent
        statements:
          - keep_matching_keys(spanevent.attributes, "^(wakeline\\.|(exception|error)\\.type$$)")
          - delete_key(spanevent.attributes, "wakeline.content.attributes")
    log_statements:
      - delete_matching_keys(log.attributes, "^gen_ai\\.((in|out)put\\.messages|system_instructions|tool\\.definitions|evaluation\\.explanation)")
      - delete_matching_keys(log.attributes, "^exception\\.(message|stacktrace)")
      - set(log.body, "") where IsMatch(log.event_name, "^gen_ai\\.")

  tail_sampling:
    # A trace is judged soon after its root span ends, or else when the long wait is over.
    decision_wait_after_root_received: 10s
    decision_wait: 5m
    num_traces: 100000
    decision_cache:
      sampled_cache_size: 1000000
    policies:
      - name: failed
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: stopped
        type: string_attribute
        string_attribute:
          key: wakeline.run.status
          values: [failed, blocked, paused, aborted, pending_commit]
      - name: high-risk
        type: string_attribute
        string_attribute:
          key: wakeline.risk.level
          values: [high]
      # A run that outlasts the wait may still fail, and its start could not be brought back.
      - name: unfinished
        type: not
        not:
          not_sub_policy:
            name: has-root
            type: ottl_condition
            ottl_condition:
              span: [IsRootSpan()]
      - name: share-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLE_PERCENT:-10}

service:
  pipelines:
    traces:
      processors: [memory_limiter, transform/strip_content, transform/truncate, tail_sampling]
    logs:
      processors: [memory_limiter, transform/strip_content]
