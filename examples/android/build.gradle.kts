// The lines that hexcast adds to an app's module.
android {
    defaultConfig {
        minSdk = 28
        ndk.abiFilters += "arm64-v8a"
    }
    // The NPU loads its library from a real file, so the native libraries must be extracted from the APK.
    packaging.jniLibs.useLegacyPackaging = true
    // An uncompressed program is mapped straight from the APK.
    androidResources.noCompress += "hxp"
}

dependencies {
    implementation(files("libs/hexcast.aar"))
    // No older than the release that `hexcast inspect` names. A program for the CPU needs none.
    implementation("com.qualcomm.qti:qnn-runtime:2.51.0")
}
