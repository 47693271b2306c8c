//! One manual page for the program and all of its commands.

use clap_mangen::Man;

const FILES: &str = r".SH FILES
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

type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

fn render(command: &clap::Command, sections: &[Section]) -> String {
    let (man, mut roff) = (Man::new(command.clone()), Vec::new());
    sections.iter().for_each(|section| drop(section(&man, &mut roff)));
    String::from_utf8_lossy(&roff).into_owned()
}

fn commands(parent: &clap::Command, page: &mut String) {
    for command in parent.get_subcommands() {
        let own = command
            .clone()
            .mut_args(|arg| if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg });
        let text =
            render(&own, &[Man::render_synopsis_section, Man::render_description_section, Man::render_options_section]);
        page.push_str(&format!(".SS \"{}\"\n", command.get_bin_name().unwrap_or(command.get_name())));
        page.extend(text.lines().flat_map(|line| [if line.starts_with(".SH") { ".PP" } else { line }, "\n"]));
        commands(command, page);
    }
}

pub fn page(program: clap::Command) -> String {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let opening: [Section; 4] =
        [Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_options_section];
    let mut page = render(&program, &opening) + ".SH COMMANDS\n";
    commands(&program, &mut page);
    page + &render(&program, &[Man::render_extra_section]).replace(".SH EXTRA", ".SH \"EXIT STATUS\"") + FILES
}
