from petvit.cli import app

app(prog_name="petvit")
