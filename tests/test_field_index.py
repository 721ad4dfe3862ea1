"""Which tests cover each fault reported against another framework, so that none loses its test unnoticed."""

import ast
from pathlib import Path

import pytest

COVERED_BY = {
    "langgraph 6626": ["core/test_approvals.py::test_parallel_requests_each_obey_only_their_own_answer"],
    "langchain 37093": [
        "test_field_cases.py::test_a_rejected_call_is_not_made_by_a_resume_a_retry_a_restart_or_a_new_plan",
        "core/test_approvals.py::test_a_rejection_sticks_to_the_content_under_any_id",
    ],
    "langchain 33787": [
        "test_field_cases.py::test_a_changed_recipient_is_checked_gets_the_only_message_and_is_shown_to_the_model",
        "core/test_approvals.py::test_an_edit_is_checked_again_and_the_planner_sees_it",
    ],
    "autogen 5891": [
        "core/test_approvals.py::test_an_approval_works_once_and_names_its_approver",
        "test_field_cases.py::test_an_approval_is_void_once_an_argument_changes_and_the_log_keeps_each_approver",
    ],
    "langgraph 7780": ["test_field_cases.py::test_a_write_is_made_once_however_many_reviews_and_restarts_follow"],
    "langgraph 7417": [
        "runtime/test_cluster.py::test_a_frozen_workers_call_is_unknown_until_it_wakes_and_is_never_repeated",
        "core/test_concurrency.py::test_a_live_driver_keeps_its_run_and_takes_up_answers_from_elsewhere",
        "core/test_effects.py::test_a_thread_that_outlasts_its_time_out_is_not_reconciled_or_repeated_and_reports_late",
    ],
    "crewAI 5802": [
        "cli/test_cli_recovery.py::test_a_call_cut_off_by_a_kill_is_resolved_and_later_rolled_back",
        "core/test_crashes.py::test_a_restart_from_any_position_tells_the_same_story",
    ],
    "adk-python 5190": [
        "checks/test_check.py::test_write_conflicts",
        "core/test_concurrency.py::test_a_conflict_known_only_at_dispatch_is_refused",
        "core/test_concurrency.py::test_lock_mode_runs_one_at_a_time",
        "core/test_concurrency.py::test_locks_hold_across_runs_and_runtimes",
    ],
    "eino 1290": [
        "test_field_cases.py::test_blank_or_equal_ids_from_a_model_never_merge_two_calls",
        "test_field_cases.py::test_native_calls_with_blank_or_equal_ids_have_their_own_steps_requests_and_results",
    ],
    "langgraph 6731": [
        "core/test_limits.py::test_a_cycle_of_calls_stops_but_changing_results_go_on",
        "core/test_scheduling.py::test_a_poll_repeats_until_its_criteria_hold_and_is_no_loop",
    ],
    "crewAI 3154": [
        "test_field_cases.py::test_a_result_that_the_model_made_up_is_no_success",
        "test_field_cases.py::test_one_real_call_does_not_vouch_for_a_made_up_one_that_the_goal_needs",
        "planners/test_planners.py::test_a_reported_result_is_not_taken_for_a_real_one",
    ],
    "semantic-kernel 5356": [
        "test_field_cases.py::test_an_invented_tool_in_the_last_step_stops_the_first_and_the_planner_learns_where"
    ],
    "pydantic-ai 3960, adk-python 2425": [
        "test_field_cases.py::test_another_process_cancels_an_async_a_threaded_or_an_mcp_call"
    ],
    "langgraph 6718": ["tools/test_tools.py::test_typed_values_arrive_equal"],
    "openai-agents-python 280": [
        "models/test_replies.py::test_the_answer_is_found_bare_in_a_fence_or_among_prose",
        "models/test_replies.py::test_strings_come_through_intact",
    ],
    "pydantic-ai 5259": ["core/test_scheduling.py::test_text_is_converted_only_where_the_schema_excludes_text"],
    "openai-python 2004": [
        "models/test_providers.py::test_free_form_nested_arguments_survive_and_usage_is_counted",
        "models/test_providers.py::test_native_tool_calls_reach_a_tool_whose_name_the_provider_would_refuse",
    ],
    "DeepSeek-V3 1376": [
        "test_field_cases.py::test_a_host_that_refuses_a_forced_tool_choice_is_never_sent_one",
        "models/test_providers.py::test_a_model_with_no_tool_calling_is_asked_in_text_from_then_on",
    ],
    "anthropic-sdk-python 1185": [
        "test_field_cases.py::test_a_host_that_can_compile_no_grammar_gets_a_request_that_needs_none",
        "models/test_providers.py::test_a_refused_schema_is_left_out_from_then_on",
    ],
    "pydantic-ai 4917": [
        "models/test_providers.py::test_free_form_nested_arguments_survive_and_usage_is_counted",
        "models/test_providers.py::test_a_host_that_ignores_the_schema_is_told_the_fault_in_the_newest_message",
    ],
    "pydantic-ai 6552": [
        "models/test_providers.py::test_free_form_nested_arguments_survive_and_usage_is_counted",
        "models/test_providers.py::test_native_tool_calls_reach_a_tool_whose_name_the_provider_would_refuse",
    ],
    "pydantic-ai 2121": [
        "models/test_providers.py::test_extra_fields_and_headers_pass_through",
        "models/test_providers.py::test_a_400_for_another_reason_is_shown_and_does_not_cost_later_requests_their_schema",
        "models/test_providers.py::test_a_key_that_the_host_repeats_stays_out_of_the_run",
    ],
    "adk-python 1026": [
        "tools/test_mcp.py::test_nested_and_recursive_references_reach_the_planner_and_are_checked",
        "test_field_cases.py::test_a_model_is_shown_a_recursive_mcp_schema_and_held_to_it",
    ],
    "MCP python-sdk 1577": [
        "tools/test_mcp.py::test_a_write_during_which_the_server_dies_is_unknown_and_not_resent_and_later_calls_reconnect",
        "tools/test_mcp.py::test_over_http_a_lost_write_is_unknown_and_an_unsent_one_has_failed",
        "tools/test_mcp.py::test_a_time_out_ends_the_call_tells_the_server_and_keeps_the_connection",
    ],
    "adk-python 472, crewAI 7624": [
        "test_field_cases.py::test_chinese_tool_names_and_results_are_not_escaped_in_prompts",
        "test_field_cases.py::test_chinese_tool_names_get_distinct_aliases_that_do_not_depend_on_their_order",
        "tools/test_mcp.py::test_chinese_names_and_results_stay_literal_and_a_banner_on_stdout_does_no_harm",
    ],
}


def defined_in(file):
    module = ast.parse((Path(__file__).parent / file).read_text(encoding="utf-8"))
    return {f"{file}::{node.name}" for node in module.body if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize("report", COVERED_BY)
def test_the_tests_named_for_a_report_still_exist(report):
    assert COVERED_BY[report]
    assert [test for test in COVERED_BY[report] if test not in defined_in(test.partition("::")[0])] == []
