from cleanrl_style.cli import main

main()
