# Laid over collector.yaml: strips content, and keeps only the traces worth reading.
#
#   otelcol-contrib --config collector.yaml --config production.yaml
#
# Metrics are made in the agent's process and have their own pipeline, so they count every call.

processors:
  transform/strip_content:
    error_mode: propagate # what cannot be stripped is not sent
    trace_statements:
      - delete_matching_keys(span.attributes, "^(gen_ai\\.(input\\.messages|output\\.messages|system_instructions|tool\\.(definitions|description|call\\.(arguments|result))|retrieval\\.(query\\.text|documents)|prompt$$|(prompt|completion)\\.\\d|completion$$)|(input|output)\\.value|llm\\.(input_messages|output_messages|prompts)|wakeline\\.run\\.(in|out)put$$|exception\\.(message|stacktrace))")
      - set(span.status.message, "")
      # An event keeps its name, its error's type and wakeline's labels.
      - keep_matching_keys(spanevent.attributes, "^(wakeline\\.|exception\\.type$$|error\\.type$$|http\\.response\\.status_code$$)")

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
      processors: [memory_limiter, transform/strip_content, tail_sampling]
