//! `roundsman man`: renders one manual page for the program and all of its commands.

use clap_mangen::Man;

const FILES_SECTION: &str = r".SH FILES
.TP
/etc/roundsman/roundsman.toml, /etc/roundsman/jobs/
The service's configuration. \fBroundsman init\fR writes examples.
.TP
/var/lib/roundsman/
Its store and generated tokens.
.TP
/usr/share/doc/roundsman/
The full manual.
";

/// One of clap_mangen's methods that render a section.
type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

const PROGRAM_SECTIONS: &[Section] =
    &[Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_options_section];
const COMMAND_SECTIONS: &[Section] =
    &[Man::render_synopsis_section, Man::render_description_section, Man::render_options_section];

/// Returns the page as roff.
pub fn page(program: clap::Command) -> String {
    let mut program = program.disable_help_subcommand(true);
    program.build();

    let mut page = render(&program, PROGRAM_SECTIONS);
    page.push_str(".SH COMMANDS\n");
    add_commands(&program, &mut page);

    // clap_mangen calls the program's `after_help` "EXTRA". Ours lists the exit statuses.
    let extra = render(&program, &[Man::render_extra_section]);
    page.push_str(&extra.replace(".SH EXTRA", ".SH \"EXIT STATUS\""));
    page.push_str(FILES_SECTION);
    page
}

/// Adds a subsection for each command under `parent`, at any depth.
fn add_commands(parent: &clap::Command, page: &mut String) {
    for command in parent.get_subcommands() {
        let name = command.get_bin_name().unwrap_or(command.get_name());
        page.push_str(&format!(".SS \"{name}\"\n"));

        let with_own_options = command.clone().mut_args(hide_if_shared);
        for line in render(&with_own_options, COMMAND_SECTIONS).lines() {
            // A section's heading would end the subsection, so it becomes a paragraph break.
            page.push_str(if line.starts_with(".SH") { ".PP" } else { line });
            page.push('\n');
        }
        add_commands(command, page);
    }
}

/// Hides an option that every command has, because the page lists it once at the top.
fn hide_if_shared(arg: clap::Arg) -> clap::Arg {
    if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg }
}

fn render(command: &clap::Command, sections: &[Section]) -> String {
    let man = Man::new(command.clone());
    let mut roff = Vec::new();
    for render_section in sections {
        // Writing to memory cannot fail.
        let _ = render_section(&man, &mut roff);
    }
    String::from_utf8_lossy(&roff).into_owned()
}
