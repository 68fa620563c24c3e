from circuit_agent.cli import main

main(prog_name="capacity-circuit")
