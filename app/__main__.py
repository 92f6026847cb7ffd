from checkpoint_doctor.app.launch import main

main()
