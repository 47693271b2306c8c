//! The tests of what the store keeps, run again with the store in PostgreSQL.

use crate::support::{OnDrop, servers::Database, site::POSTGRES};

macro_rules! on_postgresql {
    ($($module:ident :: $test:ident,)*) => {$(
        #[test]
        #[ignore = "needs PostgreSQL"]
        fn $test() {
            POSTGRES.set(Some(Database::postgres()));
            let _stops_it = OnDrop(|| POSTGRES.set(None));
            crate::$module::$test();
        }
    )*};
}

on_postgresql! {
    ack_links::a_link_reads_and_acknowledges_its_own_incident_and_does_nothing_else,
    pages::a_second_tap_changes_nothing_and_the_page_shows_what_was_done,
    pages::a_copy_of_the_cookie_is_dead_after_sign_out_also_across_a_restart,
    pages::one_jobs_many_incidents_bury_no_other_and_history_has_filters,
    summaries::time_that_was_not_measured_is_unknown_and_the_worst_job_comes_first,
    team::each_step_adds_its_people_and_an_ack_tells_the_group_and_stops_the_rest,
    delivery::an_alert_and_its_recovery_survive_a_dead_receiver_and_kill_9,
    delivery::a_crash_between_sending_and_recording_repeats_the_very_same_message,
    delivery::a_restart_or_an_idle_reload_sends_nothing,
    delivery::two_thousand_failures_are_one_feishu_message_and_every_webhook_alert,
    delivery::a_backlog_leaves_merged_and_most_urgent_first,
    delivery::a_refusal_is_parked_reported_through_the_others_and_sent_on_resend,
    delivery::the_alerts_of_a_removed_sink_stay_visible_until_they_are_discarded,
    on_call::an_ack_stops_reminders_and_a_dismissal_ends_the_incident,
    on_call::a_silence_delays_what_is_still_true_and_lets_known_incidents_end,
    on_call::a_silence_covers_only_its_subject_and_its_time,
    on_call::every_kind_is_held_inside_a_mute_window,
    on_call::what_passed_while_the_daemon_was_down_is_not_escalated,
    on_call::a_dependent_is_held_and_looks_again_before_it_speaks,
    contracts::work_does_not_start_while_its_tool_server_is_down,
    contracts::work_does_not_start_on_the_wrong_account,
    contracts::a_timeout_that_is_retried_posts_once,
    contracts::an_unknown_outcome_waits_for_a_person,
    contracts::a_review_with_no_evidence_does_not_pass,
    contracts::retests_are_capped_and_one_that_passes_completes_its_key_everywhere,
    contracts::a_claimed_commit_is_read_back,
    contracts::a_completed_run_is_announced_to_who_asks_and_is_watched,
    contracts::a_stuck_idempotent_run_is_stopped_and_requeued,
    contracts::an_old_failed_key_does_not_hide_a_later_silence,
    contracts::only_its_own_decision_or_the_next_verified_run_ends_the_trouble_of_a_run_with_no_key,
    contracts::a_ping_cannot_skip_the_checks,
    contracts::a_key_outlives_retention_however_it_was_completed,
    contracts::a_retry_gets_the_same_input_or_is_not_made,
    contracts::a_key_that_waits_is_an_incident_again_when_its_task_comes_back,
    contracts::bad_requests_are_refused_and_params_stay_data,
    sign_in::a_link_signs_in_once_even_across_a_restart,
    wrapping::a_command_that_cannot_start_is_a_plain_failure_and_leaves_its_key_free,
    wrapping::whatever_the_daemon_refuses_runs_and_an_unknown_name_is_told_once,
    proof::what_was_there_before_the_work_verifies_nothing,
    proof::pings_are_held_to_the_same_rule_with_a_start_or_without,
    stopped::a_dismissal_covers_only_its_reason,
    stopped::a_missed_slot_ends_the_ack_of_a_failed_run,
    stopped::instances_that_the_task_does_not_list_hide_neither_failure_nor_silence,
    crashes::fifty_clients_on_one_key_get_one_go_ahead,
    crashes::a_go_ahead_that_is_lost_on_its_way_leaves_its_key_free_even_across_a_restart,
    crashes::a_client_that_hangs_up_during_the_checks_leaves_its_key_free,
    crashes::a_repeated_request_gets_the_same_answer_after_a_restart,
    crashes::a_lease_runs_out_only_while_the_daemon_is_up,
    tasks::a_failed_run_alerts_once_with_its_output_and_the_next_success_resolves_it,
    tasks::pings_speak_the_healthchecks_protocol,
    tasks::one_instance_does_not_hide_the_silence_of_another,
    tasks::a_success_can_be_too_quick_and_a_run_too_long,
    tasks::a_deadline_missed_while_the_daemon_was_down_gets_a_grace_and_says_so,
    audits::four_kinds_read_sqlite_tables,
    audits::a_broken_source_or_row_resolves_nothing_and_is_reported_once,
    access::only_the_admin_token_changes_anything,
    access::markup_in_a_subject_stays_text,
    access::subjects_are_searched_and_paged_in_either_language,
    store::a_locked_store_is_waited_for_in_silence,
    store::retention_keeps_open_incidents_and_unsent_alerts,
    week::a_week_of_on_call,
    promises::a_promise_is_injected_once_alerts_when_overdue_and_is_closed_by_a_person,
    promises::rotation_loses_no_promise_and_repeats_none,
    claims::a_false_claim_is_told_once_across_restarts_rotation_and_copies,
    review::a_turn_is_sent_back_three_times_and_then_the_user_and_the_daemon_are_told,
}
