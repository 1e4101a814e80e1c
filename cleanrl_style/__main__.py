from cleanrl_style.commands.main import main

main()
